//! From the server's trigger calls and transition tables to one delta for each table written.

mod assemble;
mod cascades;
pub mod statement;
