//! The DDL command that an event trigger was called for, as far as checks care.

use std::ptr;

use pgrx::pg_sys::{
    self as sys, AlterTableType as Alter, Node, NodeTag, ObjectType as Object, Oid,
};

use super::call::Call;
use super::names::found;
use super::nodes::{cast, items};
pub use super::retype::Retype;
use super::scope::Scope;
use super::sys as port;
use super::text::{from_server, optional};
use crate::error::{Error, SqlState};

pub enum Command {
    /// Makes a table that has a parent.
    CreateChild,
    /// With tables or triggers in it.
    CreateSchema,
    /// With `OR REPLACE`, the table and the name of the trigger that it might replace.
    CreateTrigger {
        replaces: Option<(Oid, String)>,
    },
    AlterTable {
        table: Oid,
        changes: Vec<Change>,
    },
    Rename(Subject, NewName),
    /// To this schema.
    Move(Subject, String),
    /// Makes a function, an operator or a cast, drops a cast or replaces a view, so that a name
    /// might resolve differently.
    Define(Subject),
    /// Makes an index of this name within one transaction, and fails if the name is taken.
    CreateIndex {
        table: Oid,
        name: String,
    },
    DropIndexConcurrently(Oid),
    DropTables(Vec<Oid>),

    Other,
}

/// What a renaming command calls its subject, before and after.
pub enum NewName {
    Name { old: String, new: String },
    EnumLabel { old: String, new: String },
}

/// What a command changes. Names are those from before it.
#[derive(PartialEq)]
pub enum Subject {
    Relation(Oid, String),
    /// A column's name in this relation.
    Column(Oid),
    /// Which columns this relation has.
    Shape(Oid),
    Schema(String),
    /// A function, a type, an operator or the like. Without a schema, it is on the search path.
    Object {
        schema: Option<String>,
        name: String,
    },
    /// A function or an operator that is about to be made.
    Overload {
        schema: Option<String>,
        name: String,
    },
    Extension(String),
    Cast,
}

pub enum Change {
    AddColumn,
    DropColumn(String),
    Retype(Retype),
    /// A generated column has a new expression.
    Regenerate(String),
    DropConstraint,
    /// A generated column becomes an ordinary one.
    DropExpression(String),
    Attach(Oid),
    Detach {
        partition: Oid,
        concurrently: bool,
    },
    Inherit(Oid),
    NewOwner,
    EnableTriggers,
}

impl Change {
    pub fn retypes(&self) -> bool {
        matches!(self, Self::Retype(_) | Self::Regenerate(_))
    }

    pub fn regenerates(&self) -> bool {
        matches!(self, Self::Regenerate(_))
    }

    pub fn reshapes(&self) -> bool {
        matches!(self, Self::AddColumn | Self::DropColumn(_))
    }
}

/// Only ever lent to an event trigger's function, so it cannot outlive the parse tree.
pub struct Ddl(*mut Node, Scope);

impl Call {
    /// The result must not outlive the call.
    pub(super) unsafe fn as_event(&self) -> Ddl {
        // SAFETY: the call is live, and the cast follows the tag.
        match unsafe {
            cast::<sys::EventTriggerData>((*self.0).context, NodeTag::T_EventTriggerData)
        } {
            Some(data) => Ddl(data.parsetree, Scope::current()),
            None => Error::new(
                SqlState::TRIGGER_PROTOCOL,
                "this function can only be called as an event trigger",
            )
            .raise(),
        }
    }
}

unsafe fn find(name: *const sys::RangeVar) -> Option<Oid> {
    let missing_ok = sys::RVROption::RVR_MISSING_OK;
    // SAFETY: the caller passes null or a live name. No lock is taken.
    unsafe {
        found(sys::RangeVarGetRelidExtended(
            name.as_ref()?,
            sys::NoLock as i32,
            missing_ok,
            None,
            ptr::null_mut(),
        ))
    }
}

impl Ddl {
    /// The same at the start and at the end of one command.
    pub fn id(&self) -> usize {
        self.0 as usize
    }

    pub fn is_rename(&self) -> bool {
        // SAFETY: the parse tree is live during the call.
        let tag = unsafe { (*self.0).type_ };
        matches!(
            tag,
            NodeTag::T_RenameStmt | NodeTag::T_AlterObjectSchemaStmt | NodeTag::T_AlterEnumStmt
        )
    }

    /// The bare name of the table or view that the command makes.
    pub fn new_relation(&self) -> Option<String> {
        // SAFETY: the parse tree is live during the call, and each cast follows its tag. A
        // CreateForeignTableStmt starts with a CreateStmt. SELECT INTO has become a CreateTableAsStmt.
        unsafe {
            let name = match (*self.0).type_ {
                NodeTag::T_CreateStmt | NodeTag::T_CreateForeignTableStmt => {
                    (*self.0.cast::<sys::CreateStmt>()).relation
                }
                NodeTag::T_CreateTableAsStmt => {
                    (*self.0.cast::<sys::CreateTableAsStmt>()).into.as_ref()?.rel
                }
                NodeTag::T_ViewStmt => (*self.0.cast::<sys::ViewStmt>()).view,
                _ => return None,
            };
            optional(name.as_ref()?.relname)
        }
    }

    /// Names are looked up now, so a rename makes sense only at the command's start.
    pub fn command(&self) -> Command {
        // SAFETY: the parse tree is live during the call.
        unsafe { self.read() }.unwrap_or(Command::Other)
    }

    unsafe fn read(&self) -> Option<Command> {
        // SAFETY: each cast follows its tag. A CreateForeignTableStmt starts with a CreateStmt.
        unsafe {
            Some(match (*self.0).type_ {
                NodeTag::T_CreateStmt | NodeTag::T_CreateForeignTableStmt => {
                    (*self.0.cast::<sys::CreateStmt>())
                        .inhRelations
                        .as_ref()
                        .map(|_| Command::CreateChild)?
                }
                NodeTag::T_CreateSchemaStmt => (*self.0.cast::<sys::CreateSchemaStmt>())
                    .schemaElts
                    .as_ref()
                    .map(|_| Command::CreateSchema)?,
                NodeTag::T_CreateTrigStmt => {
                    let statement = &*self.0.cast::<sys::CreateTrigStmt>();
                    let table =
                        statement.replace.then(|| find(statement.relation).unwrap_or_default());
                    Command::CreateTrigger { replaces: table.zip(optional(statement.trigname)) }
                }
                NodeTag::T_IndexStmt => {
                    let statement = &*self.0.cast::<sys::IndexStmt>();
                    let is_plain = !statement.concurrent && !statement.if_not_exists;
                    let name = optional(statement.idxname).filter(|_| is_plain)?;
                    Command::CreateIndex { table: find(statement.relation)?, name }
                }
                NodeTag::T_CreateFunctionStmt => {
                    let name = (*self.0.cast::<sys::CreateFunctionStmt>()).funcname;
                    let (schema, name) = object_name(name.cast())?;
                    Command::Define(Subject::Overload { schema, name })
                }
                NodeTag::T_CreateCastStmt => Command::Define(Subject::Cast),
                NodeTag::T_ViewStmt if (*self.0.cast::<sys::ViewStmt>()).replace => {
                    Command::Define(Subject::Shape(find((*self.0.cast::<sys::ViewStmt>()).view)?))
                }
                NodeTag::T_DefineStmt => {
                    let statement = &*self.0.cast::<sys::DefineStmt>();
                    let overloads = [Object::OBJECT_OPERATOR, Object::OBJECT_AGGREGATE]
                        .contains(&statement.kind);
                    let (schema, name) =
                        object_name(statement.defnames.cast()).filter(|_| overloads)?;
                    Command::Define(Subject::Overload { schema, name })
                }
                NodeTag::T_DropStmt
                    if (*self.0.cast::<sys::DropStmt>()).removeType == Object::OBJECT_CAST =>
                {
                    Command::Define(Subject::Cast)
                }
                NodeTag::T_DropStmt
                    if (*self.0.cast::<sys::DropStmt>()).removeType == Object::OBJECT_TABLE =>
                {
                    let names = items((*self.0.cast::<sys::DropStmt>()).objects).into_iter();
                    let tables = names.filter_map(|name| find(sys::makeRangeVarFromNameList(name)));
                    Command::DropTables(tables.collect())
                }
                NodeTag::T_DropStmt if (*self.0.cast::<sys::DropStmt>()).concurrent => {
                    let names = items((*self.0.cast::<sys::DropStmt>()).objects);
                    Command::DropIndexConcurrently(find(sys::makeRangeVarFromNameList(
                        *names.first()?,
                    ))?)
                }
                NodeTag::T_AlterTableStmt => {
                    let statement = &*self.0.cast::<sys::AlterTableStmt>();
                    let changes = items(statement.cmds)
                        .into_iter()
                        .filter_map(|command| change(command, self.1));
                    let changes: Vec<Change> = changes.collect();
                    changes.first()?;
                    Command::AlterTable { table: find(statement.relation)?, changes }
                }
                NodeTag::T_RenameStmt => rename(&*self.0.cast())?,
                NodeTag::T_AlterObjectSchemaStmt => {
                    let statement = &*self.0.cast::<sys::AlterObjectSchemaStmt>();
                    let subject = if let Some(name) = statement.relation.as_ref() {
                        Subject::Relation(find(name)?, from_server(name.relname))
                    } else if statement.objectType == Object::OBJECT_EXTENSION {
                        Subject::Extension(string(statement.object)?)
                    } else {
                        let (schema, name) = object_name(statement.object)?;
                        Subject::Object { schema, name }
                    };
                    Command::Move(subject, optional(statement.newschema)?)
                }
                NodeTag::T_AlterEnumStmt => {
                    let statement = &*self.0.cast::<sys::AlterEnumStmt>();
                    let (old, new) = (optional(statement.oldVal)?, optional(statement.newVal)?);
                    let (schema, name) = object_name(statement.typeName.cast())?;
                    Command::Rename(
                        Subject::Object { schema, name },
                        NewName::EnumLabel { old, new },
                    )
                }
                _ => return None,
            })
        }
    }

    /// Whether the user wrote CASCADE.
    pub fn cascades(&self) -> bool {
        let cascade = sys::DropBehavior::DROP_CASCADE;
        // SAFETY: the parse tree is live during the call, and each cast follows its tag.
        unsafe {
            match (*self.0).type_ {
                NodeTag::T_DropStmt => (*self.0.cast::<sys::DropStmt>()).behavior == cascade,
                NodeTag::T_DropOwnedStmt => {
                    (*self.0.cast::<sys::DropOwnedStmt>()).behavior == cascade
                }
                NodeTag::T_AlterTableStmt => {
                    let commands =
                        items::<sys::AlterTableCmd>((*self.0.cast::<sys::AlterTableStmt>()).cmds);
                    commands.into_iter().any(|command| (*command).behavior == cascade)
                }
                _ => false,
            }
        }
    }
}

/// The schema, if one is given, and the name of a function, a type or another object.
unsafe fn object_name(object: *mut Node) -> Option<(Option<String>, String)> {
    // SAFETY: the caller passes null or a live node, and each cast follows its tag.
    unsafe {
        let parts = match cast::<sys::ObjectWithArgs>(object, NodeTag::T_ObjectWithArgs) {
            Some(function) => function.objname,
            None => cast::<sys::List>(object, NodeTag::T_List)?,
        };
        let mut parts = items::<Node>(parts).into_iter().rev().map(|part| string(part));
        let name = parts.next()??;
        Some((parts.next().flatten(), name))
    }
}

unsafe fn string(node: *mut Node) -> Option<String> {
    // SAFETY: the caller passes null or a live node, and the cast follows its tag.
    unsafe { optional(cast::<sys::String>(node, NodeTag::T_String)?.sval) }
}

unsafe fn rename(statement: &sys::RenameStmt) -> Option<Command> {
    // SAFETY: which fields are set follows from the kind of object, and null ones give `None`.
    unsafe {
        let (subject, old) = match statement.renameType {
            Object::OBJECT_COLUMN | Object::OBJECT_ATTRIBUTE => {
                (Subject::Column(find(statement.relation)?), optional(statement.subname)?)
            }
            Object::OBJECT_SCHEMA => {
                let old = optional(statement.subname)?;
                (Subject::Schema(old.clone()), old)
            }
            Object::OBJECT_TRIGGER
            | Object::OBJECT_RULE
            | Object::OBJECT_POLICY
            | Object::OBJECT_TABCONSTRAINT => return None,
            _ if !statement.relation.is_null() => (
                Subject::Relation(
                    find(statement.relation)?,
                    from_server((*statement.relation).relname),
                ),
                from_server((*statement.relation).relname),
            ),
            _ => {
                let (schema, old) = object_name(statement.object)?;
                (Subject::Object { schema, name: old.clone() }, old)
            }
        };
        Some(Command::Rename(subject, NewName::Name { old, new: optional(statement.newname)? }))
    }
}

unsafe fn change(command: *mut sys::AlterTableCmd, call: Scope) -> Option<Change> {
    // SAFETY: the caller passes a live subcommand, and each cast follows its tag.
    unsafe {
        let partition = cast::<sys::PartitionCmd>((*command).def, NodeTag::T_PartitionCmd);
        Some(match (*command).subtype {
            Alter::AT_AddColumn => Change::AddColumn,
            Alter::AT_DropColumn => Change::DropColumn(optional((*command).name)?),
            Alter::AT_DropExpression => Change::DropExpression(optional((*command).name)?),
            Alter::AT_AlterColumnType => Change::Retype(Retype::read(command, call)?),
            Alter::AT_DropConstraint => Change::DropConstraint,
            Alter::AT_AttachPartition => Change::Attach(find(partition?.name)?),
            Alter::AT_DetachPartition | Alter::AT_DetachPartitionFinalize => {
                let partition = partition?;
                Change::Detach {
                    partition: find(partition.name)?,
                    concurrently: partition.concurrent,
                }
            }
            Alter::AT_AddInherit => Change::Inherit(find((*command).def.cast())?),
            Alter::AT_ChangeOwner => Change::NewOwner,
            Alter::AT_EnableTrig | Alter::AT_EnableTrigAll | Alter::AT_EnableTrigUser => {
                Change::EnableTriggers
            }
            subtype if port::sets_expression(subtype) => {
                Change::Regenerate(optional((*command).name)?)
            }
            _ => return None,
        })
    }
}
