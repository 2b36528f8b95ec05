use std::fmt;
use std::sync::Arc;

use crate::Printable;

/// One executor of one application, which is what blocks belong to. Cheap to clone.
///
/// ```
/// let executor = flintwire_protocol::blocks::ExecutorId::new("app-1", "7");
/// assert_eq!(executor.to_string(), "appId=app-1, execId=7");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExecutorId {
    app_id: Arc<str>,
    exec_id: Arc<str>,
}

impl ExecutorId {
    /// Executor `exec_id` of application `app_id`.
    pub fn new(app_id: impl Into<Arc<str>>, exec_id: impl Into<Arc<str>>) -> Self {
        Self {
            app_id: app_id.into(),
            exec_id: exec_id.into(),
        }
    }

    /// The application.
    pub fn app_id(&self) -> &str {
        &self.app_id
    }

    /// The executor within it.
    pub fn exec_id(&self) -> &str {
        &self.exec_id
    }
}

impl fmt::Display for ExecutorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (app_id, exec_id) = (Printable(&self.app_id), Printable(&self.exec_id));
        write!(f, "appId={app_id}, execId={exec_id}")
    }
}
