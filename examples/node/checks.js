// All that a project on pg or Knex needs for croft_checks. Copy it into yours.

/** For the connection. formErrors reads JSON, and no inserted row may be set aside unnoticed. */
export const OPTIONS = "-c croft_checks.error_format=json -c croft_checks.quarantine=off";

/** Where formErrors puts the messages that belong to no field. */
export const FORM = "_form";

// Rules travel as bindings, since Knex would take a ? in their text for a placeholder.
function call(knex, name, args) {
  const given = Object.entries(args).filter(([, value]) => value !== undefined);
  return knex.raw(`SELECT croft.${name}(${given.map(() => "?? => ?").join(", ")})`, given.flat());
}

/** The options are those of croft.add_check. */
export function addCheck(knex, tbl, name, rule, options = {}) {
  return call(knex, "add_check", { tbl, name, rule, ...options });
}

export function dropCheck(knex, tbl, name) {
  return call(knex, "drop_check", { tbl, name });
}

/** The options are those of croft.add_assertion. */
export function addAssertion(knex, name, condition, options = {}) {
  return call(knex, "add_assertion", { name, condition, ...options });
}

export function dropAssertion(knex, name) {
  return call(knex, "drop_assertion", { name });
}

/** Use it in place of Knex's trx.commit(), which resolves even if the COMMIT fails. */
export async function commit(trx) {
  await Promise.all([trx.commit(), trx.executionPromise]);
}

/** The messages of the failed checks, by field. Any other error is thrown again. */
export function formErrors(error, fields) {
  const report = error.detail?.startsWith("{") ? JSON.parse(error.detail) : {};
  if (report.code !== "CHECK_FAILED") throw error;
  const errors = {};
  for (const { check, message, columns } of report.results.filter(({ ok }) => !ok)) {
    const marked = columns.filter((column) => fields.includes(column));
    for (const field of marked.length > 0 ? marked : [FORM]) {
      (errors[field] ??= []).push(message ?? check);
    }
  }
  return errors;
}
