export async function up(knex) {
  await knex.schema.createTable("teams", (table) => {
    table.increments();
    table.integer("seats").notNullable();
  });
  await knex.schema.createTable("members", (table) => {
    table.increments();
    table.integer("team_id").references("teams.id").index();
    table.text("email").notNullable();
    table.integer("age").notNullable();
  });
}

export async function down(knex) {
  await knex.schema.dropTable("members").dropTable("teams");
}
