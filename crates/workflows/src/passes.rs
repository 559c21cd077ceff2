//! Planning, asking and executing, and again for as long as a plan says that more follows.

use std::collections::HashSet;

use anyhow::{Result, bail};
use keelson_execute::schedule;
use keelson_plan::{Goal, Plan, Refusal};
use keelson_problem::Problems;

use crate::session::is_control_host;
use crate::{Question, Session, count, label};

/// More passes than any workflow takes, in case a cluster falls over again between two.
const MOST_PASSES: usize = 5;

impl Session {
    pub async fn plan(&mut self, goal: &Goal) -> Result<Plan> {
        self.observe(goal, &[]).await?;
        Ok(keelson_plan::plan(self.inputs(goal))?)
    }

    /// Returns whether anything changed.
    pub async fn reach(&mut self, mut goal: Goal) -> Result<bool> {
        let mut has_changed = false;
        for _ in 0..MOST_PASSES {
            let mut plan = self.plan(&goal).await?;
            if self.show(&mut plan) {
                self.console.confirm(self.question(&goal)).await?;
                has_changed = true;
            }
            self.execute(&plan).await?;
            if plan.sequel.is_none() {
                return Ok(Problems(plan.left_out).or_ok(has_changed).map_err(Refusal::Hosts)?);
            }
            self.look_again().await?;
            goal = if matches!(goal, Goal::Renew) { Goal::Renew } else { Goal::Converge };
        }
        bail!("the API does not stay up\n  hint: `keelson status` shows which hosts are unwell")
    }

    /// Returns whether the plan changes anything.
    pub(crate) fn show(&self, plan: &mut Plan) -> bool {
        plan.notes.iter().chain(&plan.left_out).for_each(|note| self.note(note));
        let has_changes = plan.changes().next().is_some();
        if has_changes {
            self.console.show(plan);
        }
        has_changes
    }

    fn question(&self, goal: &Goal) -> Question {
        match goal {
            Goal::Reset | Goal::Restore { .. } => Question::Name(self.spec.name.to_string()),
            _ => Question::YesOrNo,
        }
    }

    pub(crate) async fn execute(&self, plan: &Plan) -> Result<()> {
        if plan.steps.is_empty() {
            return Ok(());
        }
        self.fleet.begin(plan).await?;
        let vital: HashSet<_> =
            self.spec.hosts.iter().filter(|host| is_control_host(host)).map(|host| &host.name).collect();
        let mut progress = self.console.follow(plan, &self.stop);
        let act = async |host: Option<&_>, action: &_| self.fleet.act(host, action).await;
        let outcome = schedule(plan, &act, &vital, &self.stop, |event| progress.show(&event)).await;
        self.fleet.end().await;
        progress.finish(&outcome);
        for (id, error) in &outcome.failures {
            self.console.error(&format!("{}: {error:#}", label(&plan.steps[*id])));
        }
        let undone = outcome.spans.iter().filter(|span| span.is_none()).count();
        match self.stop.reason() {
            _ if undone == 0 => Ok(()),
            Some(reason) => bail!("stopped because {reason}\n  hint: run it again to go on from here"),
            None => bail!(
                "{} not done\n  hint: once the cause is mended, run it again to go on from here",
                count(undone, "step")
            ),
        }
    }
}
