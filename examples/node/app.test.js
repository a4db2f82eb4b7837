import assert from "node:assert/strict";
import { after, before, beforeEach, describe, it } from "node:test";

import Knex from "knex";
import pg from "pg";

import { FORM, commit, formErrors } from "./checks.js";
import config from "./knexfile.js";

const NO_SEAT = { [FORM]: ["The team has no free seat."] };
const ADA = { team_id: 1, email: "ada@example.com", age: 36 };
const BO = { team_id: 1, email: "bo@example.com", age: 41 };

function errorsOf(write) {
  return write.then(
    () => assert.fail("the write passed"),
    (error) => formErrors(error, ["email", "age"]),
  );
}

describe("a team with one seat, which is taken", () => {
  const knex = Knex(config);
  const client = new pg.Client(config.connection);
  const emails = () => knex("members").orderBy("email").pluck("email");

  before(async () => {
    await knex.migrate.latest();
    await client.connect();
  });

  beforeEach(async () => {
    await knex.raw("TRUNCATE members, teams");
    await knex("teams").insert({ id: 1, seats: 1 });
    await knex("members").insert(ADA);
  });

  after(async () => {
    await client.end();
    await knex.migrate.rollback({}, true).finally(() => knex.destroy());
  });

  it("marks every failing field at once", async () => {
    assert.deepEqual(await errorsOf(knex("members").insert({ email: "ada", age: 9 })), {
      email: ["Enter an email address."],
      age: ["Members must be adults."],
    });
  });

  it("marks a taken address", async () => {
    const write = knex("members").insert({ email: "ADA@example.com", age: 36 });
    assert.deepEqual(await errorsOf(write), { email: ["That address is taken."] });
  });

  it("passes other errors on", async () => {
    await assert.rejects(errorsOf(knex("members").insert({ ...BO, team_id: 2 })), { code: "23503" });
  });

  it("rejects pg's COMMIT, and a statement that commits by itself", async () => {
    const sql = "INSERT INTO members (team_id, email, age) VALUES ($1, $2, $3)";
    await client.query("BEGIN");
    await client.query(sql, Object.values(BO));
    assert.deepEqual(await errorsOf(client.query("COMMIT")), NO_SEAT);
    assert.deepEqual(await errorsOf(client.query(sql, Object.values(BO))), NO_SEAT);
    assert.deepEqual(await emails(), [ADA.email]);
  });

  it("rejects knex.transaction after its callback has ended well", async () => {
    let inserted;
    const write = knex.transaction(async (trx) => {
      inserted = await trx("members").insert(BO, ["email"]);
    });
    assert.deepEqual(await errorsOf(write), NO_SEAT);
    assert.deepEqual(inserted, [{ email: BO.email }]);
    assert.deepEqual(await emails(), [ADA.email]);
  });

  it("rejects commit(trx)", async () => {
    const trx = await knex.transaction();
    await trx("members").insert(BO);
    assert.deepEqual(await errorsOf(commit(trx)), NO_SEAT);
  });

  it("does not reject trx.commit(), as the manual warns", async () => {
    const trx = await knex.transaction();
    const errors = errorsOf(trx.executionPromise);
    await trx("members").insert(BO);
    await trx.commit();
    assert.deepEqual(await errors, NO_SEAT);
    assert.deepEqual(await emails(), [ADA.email]);
  });

  it("lets a rule be broken until the commit", async () => {
    const trx = await knex.transaction();
    await trx("members").insert(BO);
    await trx("teams").update({ seats: 2 });
    await commit(trx);
    assert.deepEqual(await emails(), [ADA.email, BO.email]);
  });
});
