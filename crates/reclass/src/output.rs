//! The JSON of `reclass --inventory` and `reclass --nodeinfo`.
//!
//! It has no timestamp and its paths are relative, so the same model always gives the same bytes.

use std::io::{self, Write};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use keelson_problem::Problems;
use keelson_yaml::Text;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::entity::Entity;
use crate::model::Model;
use crate::report::Report;
use crate::tree::Tree;

/// How many nodes' JSON is in memory at once.
const BATCH: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Input(#[from] Problems),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Serialize)]
struct NodeInfo {
    #[serde(rename = "__reclass__")]
    about: About,
    classes: IndexSet<Text>,
    applications: IndexSet<Text>,
    parameters: Arc<Tree>,
    exports: Arc<Tree>,
    environment: Text,
}

#[derive(Serialize)]
struct About {
    node: Text,
    name: Text,
    uri: String,
    environment: Text,
}

impl Model {
    pub fn node_info(&self, name: &str) -> Result<serde_json::Value, Problems> {
        let info = self.info(&self.find_node(name)?).map_err(|report| report.into_problems(self))?;
        Ok(serde_json::json!(info))
    }

    /// Writes nothing unless every node resolves. To keep memory flat, nodes are resolved twice and not kept.
    pub fn write_inventory(&self, out: &mut dyn Write) -> Result<(), Error> {
        self.require_nodes().map_err(Problems::from)?;
        let files: Vec<_> = self.nodes.values().collect();
        let check = |node| self.resolve(&self.assemble(node)).err();
        let failures: Vec<_> =
            files.par_iter().filter_map(|file| check(file.entity(&self.settings.syntax))).collect();
        if !failures.is_empty() {
            let mut report = Report::default();
            failures.into_iter().for_each(|failure| report.absorb(*failure));
            return Err(report.into_problems(self).into());
        }
        let (mut classes, mut applications) = (IndexMap::new(), IndexMap::new());
        let mut separator = "";
        out.write_all(b"{\n  \"__reclass__\": {},\n  \"nodes\": {")?;
        for batch in self.node_entities().collect::<Vec<_>>().chunks(BATCH) {
            let render = |node: &&Arc<Entity>| -> Result<_, Error> {
                let info = self.info(node).map_err(|report| report.into_problems(self))?;
                let mut json = Vec::with_capacity(info.parameters.bytes.min(1 << 20));
                write_member(&mut json, &node.name, &info, 2)?;
                Ok((json, info.classes, info.applications))
            };
            for (node, rendered) in batch.iter().zip(batch.par_iter().map(render).collect::<Vec<_>>()) {
                let (json, own_classes, own_applications) = rendered?;
                out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
                out.write_all(&json)?;
                for (index, names) in [(&mut classes, own_classes), (&mut applications, own_applications)] {
                    for name in names {
                        index.entry(name).or_insert_with(Vec::new).push(&*node.name);
                    }
                }
            }
        }
        let mut out = io::BufWriter::new(out);
        out.write_all(b"\n  },")?;
        write_member(&mut out, "classes", &classes, 1)?;
        out.write_all(b",")?;
        write_member(&mut out, "applications", &applications, 1)?;
        out.write_all(b"\n}\n")?;
        Ok(out.flush()?)
    }

    fn info(&self, node: &Arc<Entity>) -> Result<NodeInfo, Box<Report>> {
        let assembly = self.assemble(node);
        let resolved = self.resolve(&assembly)?;
        let file = std::path::Path::new(&*node.parameters.place.file);
        let uri = format!("yaml_fs://{}", file.strip_prefix(&self.settings.base).unwrap_or(file).display());
        let (name, environment) = (node.name.clone(), assembly.environment.clone());
        Ok(NodeInfo {
            about: About { node: name.clone(), name, uri, environment: environment.clone() },
            classes: assembly.class_names(),
            applications: assembly.applications(),
            parameters: resolved.parameters,
            exports: resolved.exports,
            environment,
        })
    }
}

/// Writes `"key": value` on a new line, as a member of an object `depth` levels down.
fn write_member(out: &mut impl Write, key: &str, value: &impl Serialize, depth: usize) -> io::Result<()> {
    let mut formatter = PrettyFormatter::new();
    (0..depth).try_for_each(|_| formatter.begin_object(&mut io::sink()))?;
    formatter.begin_object_key(out, true)?;
    serde_json::to_writer(&mut *out, key)?;
    formatter.begin_object_value(out)?;
    Ok(value.serialize(&mut Serializer::with_formatter(out, formatter))?)
}
