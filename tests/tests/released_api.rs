//! The released types that have since moved to `flintwire-protocol`, under their released paths.
//! `.ci/semver` cannot follow them there.

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use flintwire_runtime::{ConfError, Module};
use flintwire_shuffle::ExecutorId;

trait Plain: Debug + Display + Clone + Eq + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl Plain for ConfError {}
impl Plain for Module {}
impl Plain for ExecutorId {}

fn shown(value: impl Plain) -> String {
    value.to_string()
}

#[test]
fn conf_error_is_as_released() {
    let error = ConfError::invalid("key", 7);
    assert_eq!((error.key(), error.reason()), (Some("key"), "7"));
    assert!(error.source().is_none());
    assert_eq!(shown(error), "invalid key: 7");
}

#[test]
fn module_is_as_released() {
    let modules = [&Module::Rpc, &Module::Shuffle, &Module::Files];
    assert_eq!(modules.map(|&m| shown(m)), ["rpc", "shuffle", "files"]);
}

#[test]
fn executor_id_is_as_released() {
    fn lesser<T: Ord + Hash>(a: T, b: T) -> T {
        a.min(b)
    }
    let first = ExecutorId::new("app-1", Arc::<str>::from("7"));
    let id = lesser(ExecutorId::new(String::from("app-2"), "1"), first);
    assert_eq!((id.app_id(), id.exec_id()), ("app-1", "7"));
    assert_eq!(shown(id), "appId=app-1, execId=7");
}
