//! Adding, changing and dropping checks, and keeping them whole under DDL.

pub mod advice;
pub mod alter;
pub mod apply;
pub mod assertions;
pub mod bind;
pub mod ddl;
pub mod diff;
mod editor;
mod indexes;
pub mod lifecycle;
mod notices;
mod overwrite;
pub mod pins;
pub mod plan;
mod record;
pub mod replay;
mod reword;
pub mod shards;
pub mod status;
