//! Mirantis MCP's parameters as a spec.

mod access;
mod addons;
mod api;
mod audit;
mod components;
mod flags;
mod generated;
mod hosts;
mod mapper;
mod network;
mod rules;
mod survey;

use keelson_problem::Problems;
use keelson_spec::Draft;

use crate::files::whole;
use crate::model::Model;
use mapper::Mapper;

#[derive(Clone, Copy, Default)]
pub struct DraftOptions<'a> {
    /// Needed where the model has several.
    pub cluster: Option<&'a str>,
    /// Parameters to read as if they were not set, such as `kubernetes:common:addons:dashboard`.
    pub ignore: &'a [String],
    /// Fields of the spec that the command line sets, so that the model's trouble with them is moot.
    pub overridden: &'a [String],
}

impl Model {
    /// Fails if the cluster's nodes do not resolve. Settings that are refused go in the draft's problems.
    pub fn draft(&self, options: &DraftOptions) -> Result<Draft, Problems> {
        let mut cluster = self.cluster(options.cluster)?;
        let mut draft = Draft { notes: std::mem::take(&mut cluster.notes), ..Draft::default() };
        draft.places.insert(String::new(), whole(&self.settings.base));
        draft.notes.extend(audit::remove_ignored(&mut cluster.members, options.ignore));
        draft.set("name", cluster.name.to_lowercase().replace('_', "-"), None);
        let mut mapper = Mapper { members: &cluster.members, overridden: options.overridden, draft };
        hosts::map(&mut mapper);
        api::map(&mut mapper, cluster.certificate_names.as_deref());
        network::map(&mut mapper);
        components::map(&mut mapper);
        flags::map(&mut mapper);
        access::map(&mut mapper);
        addons::map(&mut mapper);
        audit::check(&mut mapper);
        Ok(mapper.finish())
    }
}
