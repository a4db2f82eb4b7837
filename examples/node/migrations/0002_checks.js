import { addAssertion, addCheck, dropAssertion, dropCheck } from "../checks.js";

const CHECKS = [
  ["email_shape", "email ~ '^.+?@.+$'", "Enter an email address."],
  ["email_free", "unique(lower(email))", "That address is taken."],
  ["adult", "age >= 18", "Members must be adults."],
];

export async function up(knex) {
  for (const [name, rule, message] of CHECKS) {
    await addCheck(knex, "members", name, rule, { message });
  }
  await addAssertion(
    knex,
    "seats",
    `NOT EXISTS (SELECT FROM teams t
     WHERE t.seats < (SELECT count(*) FROM members m WHERE m.team_id = t.id))`,
    { message: "The team has no free seat." },
  );
}

export async function down(knex) {
  await dropAssertion(knex, "seats");
  for (const [name] of CHECKS) await dropCheck(knex, "members", name);
}
