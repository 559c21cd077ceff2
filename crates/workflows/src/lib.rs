//! What each connected command does. The command line and the simulator run these same workflows, each with its
//! own [`Fleet`], [`Supplies`] and [`Console`].

pub mod adopt;
pub mod apply;
pub mod backup;
mod console;
mod fleet;
mod passes;
pub mod restore;
pub mod rotate;
pub mod rotate_tokens;
mod session;
mod ssh;
pub mod status;
mod supplies;

pub use console::{Console, Progress, Question, count, label};
pub use fleet::Fleet;
pub use session::{Access, Session};
pub use ssh::SshFleet;
pub use supplies::Supplies;
