//! Which paths the service may touch.

mod block_names;
pub(crate) mod nofollow;
mod open_dirs;
mod registered_dir;
mod resolve;
mod roots;

pub(crate) use self::block_names::is_block_file;
pub(crate) use self::open_dirs::OpenDirs;
pub(crate) use self::registered_dir::{Presence, RegisteredDir, RegisteredDirs};
pub(crate) use self::roots::Roots;
