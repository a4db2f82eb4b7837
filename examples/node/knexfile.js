import { OPTIONS } from "./checks.js";

// PGHOST, PGPORT, PGUSER and PGDATABASE say where the database is, and who connects.
export default { client: "pg", connection: { options: OPTIONS } };
