use std::collections::BTreeMap;

use crate::jvm::dialect::CHECK_EXISTENCE;
use crate::jvm::{Dialect, JavaObject, JavaValue};

/// A look-up, which also learns the peer's [`Dialect`]. A [`Link`](super::Link) runs these itself.
///
/// A JVM refuses a class with the wrong UID and names the right one. So a probe asks
/// [`VERIFIER`](super::VERIFIER) whether an endpoint exists, with the classes in doubt in a field that
/// the JVM reads and discards, and asks again for as long as it is corrected. The message that needs
/// those classes is then sent only once.
///
/// ```
/// use flintwire_protocol::rpc::{Dialect, JavaValue, Probe};
///
/// let (mut dialect, message) = (Dialect::default(), JavaValue::case_object("com.example.Ping"));
/// let mut probe = Probe::new("pinged").with_classes_of(&message);
/// # let ask_verifier = |_| Ok::<bool, String>(true);
/// while let Err(failure) = ask_verifier(probe.request(&dialect)) {
///     if !probe.handle_failure(&failure, &mut dialect) {
///         break;
///     }
/// }
/// probe.finish(&mut dialect);
/// assert!(dialect.knows(&message));
/// ```
#[derive(Debug, Clone)]
pub struct Probe {
    name: String,
    /// Each class in doubt, and whether it is that of a case object.
    classes: BTreeMap<String, bool>,
    corrections: usize,
    release: Release,
}

/// Even a look-up has a class whose UID depends on the Scala version. So a link may first ask an
/// endpoint that does not exist, which a JVM refuses with a stack trace and without a log line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Release {
    NotAsked,
    Asking,
    Asked,
}

impl Probe {
    /// Asks whether the endpoint `name` exists.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            classes: BTreeMap::new(),
            corrections: 0,
            release: Release::NotAsked,
        }
    }

    /// Also learns what it takes to write `value`.
    #[must_use]
    pub fn with_classes_of(mut self, value: &JavaValue) -> Self {
        for (class, is_case_object) in value.classes_without_uid() {
            self.classes.insert(class.to_owned(), is_case_object);
        }
        self
    }

    /// The name that a request asks about, if it is a look-up.
    pub fn name_in(request: &JavaValue) -> Option<&str> {
        let request = request.root().of_class(CHECK_EXISTENCE)?;
        request.field("name")?.as_str()
    }

    /// What to ask next. The answer is a `Boolean`.
    pub fn request(&self, dialect: &Dialect) -> JavaValue {
        let request = JavaObject::new(CHECK_EXISTENCE).field("name", self.name.as_str());
        let classes: Vec<_> = (self.classes.iter())
            .filter(|&(_, &is_case_object)| !(is_case_object && dialect.proxies_case_objects()))
            .map(|(class, _)| JavaValue::class(class))
            .collect();
        if classes.is_empty() {
            return request.into();
        }
        let classes = JavaValue::array("java.lang.Class", classes);
        request.field("classes", classes).into()
    }

    /// Takes in the text of an `RpcFailure`. Returns whether it was a correction, so that asking
    /// again will get further.
    pub fn handle_failure(&mut self, text: &str, dialect: &mut Dialect) -> bool {
        let Some((class, uid)) = correction(text) else {
            return false;
        };
        let was_sent = class == CHECK_EXISTENCE || self.classes.contains_key(class);
        if !was_sent || self.corrections > self.classes.len() {
            return false;
        }
        self.corrections += 1;
        dialect.correct(class, uid);
        true
    }

    /// Records that the peer has answered with something other than a correction.
    pub fn finish(self, dialect: &mut Dialect) {
        dialect.confirm(self.classes.into_keys().chain([CHECK_EXISTENCE.to_owned()]));
    }

    pub(super) fn ask_release_first(&mut self) {
        if self.release == Release::NotAsked {
            self.release = Release::Asking;
        }
    }

    pub(super) fn is_asking_release(&self) -> bool {
        self.release == Release::Asking
    }

    pub(super) fn handle_release(&mut self) {
        self.release = Release::Asked;
    }
}

/// The class and the right UID, if `failure` is a JVM's refusal of a wrong UID.
fn correction(failure: &str) -> Option<(&str, i64)> {
    let line = failure.lines().next()?;
    let line = line.strip_prefix("java.io.InvalidClassException: ")?;
    let (class, rest) = line.split_once("; local class incompatible: ")?;
    let (_, uid) = rest.split_once("local class serialVersionUID = ")?;
    Some((class, uid.parse().ok()?))
}
