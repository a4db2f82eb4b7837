//! The keys of the standard's JSON Schema, for each mapping that can ask for a check.

use serde_json::Value;

use crate::error::{Error, Result, closest};
use crate::spec::yaml::Mapping;

pub struct Keys {
    pub ruling: &'static [&'static str],
    /// Those that cannot change a rule, beside [`EVERYWHERE`].
    describing: &'static [&'static str],
}

const EVERYWHERE: [&str; 8] = [
    "id",
    "name",
    "description",
    "businessName",
    "physicalType",
    "tags",
    "authoritativeDefinitions",
    "customProperties",
];

pub const CONTRACT: Keys = Keys {
    ruling: &["schema"],
    describing: &[
        "$schema",
        "apiVersion",
        "kind",
        "version",
        "status",
        "tenant",
        "domain",
        "dataProduct",
        "servers",
        "support",
        "price",
        "team",
        "roles",
        "slaDefaultElement",
        "slaProperties",
        "contractCreatedTs",
    ],
};

pub const OBJECT: Keys = Keys {
    ruling: &["physicalName", "properties", "quality", "relationships"],
    describing: &["logicalType", "dataGranularityDescription"],
};

/// With v2's names for the flags, which contracts that were converted from it still have.
pub const PROPERTY: Keys = Keys {
    ruling: &[
        "physicalName",
        "primaryKey",
        "isPrimaryKey",
        "primaryKeyPosition",
        "required",
        "isNullable",
        "unique",
        "isUnique",
        "enum",
        "logicalTypeOptions",
        "quality",
        "relationships",
        "properties",
        "items",
    ],
    describing: &[
        "logicalType",
        "partitioned",
        "partitionKeyPosition",
        "classification",
        "encryptedName",
        "transformSourceObjects",
        "transformLogic",
        "transformDescription",
        "examples",
        "criticalDataElement",
    ],
};

pub const OPTIONS: Keys = Keys {
    ruling: &[
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minLength",
        "maxLength",
        "pattern",
        "minItems",
        "maxItems",
        "uniqueItems",
        "minProperties",
        "maxProperties",
        "defaultTimezone",
    ],
    // A near miss of one of these is listed as skipped.
    describing: &["format", "timezone", "required", "enum"],
};

pub const QUALITY: Keys = Keys {
    ruling: &[
        "metric",
        "arguments",
        "severity",
        "unit",
        "mustBe",
        "mustNotBe",
        "mustBeGreaterThan",
        "mustBeGreaterOrEqualTo",
        "mustBeGreaterThanOrEqualTo",
        "mustBeLessThan",
        "mustBeLessOrEqualTo",
        "mustBeLessThanOrEqualTo",
        "mustBeBetween",
        "mustNotBeBetween",
    ],
    describing: &[
        "businessImpact",
        "dimension",
        "method",
        "schedule",
        "scheduler",
        "engine",
        "implementation",
    ],
};

impl Keys {
    /// Refuses a key that is nearer to one that changes a rule than to any other.
    pub fn refuse_misspelt(&self, mapping: &Value) -> Result<()> {
        let known = || EVERYWHERE.iter().chain(self.describing).chain(self.ruling).copied();
        for key in mapping.keys().filter(|key| !known().any(|is| is.eq_ignore_ascii_case(key))) {
            if let Some(meant) = closest(key, known()).filter(|near| self.ruling.contains(near)) {
                return Err(Error::invalid(format!("unknown key \"{key}\"")).propose(meant));
            }
        }
        Ok(())
    }
}
