use std::cell::RefCell;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::{env, fs};

use crate::process::{Process, output_of};

/// A pinned release of Spark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spark {
    /// 4.3.0
    V4,
    /// 3.5.10
    V3,
}

impl Spark {
    /// Its version number.
    pub fn version(self) -> &'static str {
        match self {
            Self::V4 => "4.3.0",
            Self::V3 => "3.5.10",
        }
    }

    /// Its `SPARK_HOME`, which is also the `pyspark` Python package. Downloads it if need be.
    pub fn home(self) -> &'static Path {
        static HOMES: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
        HOMES[self as usize].get_or_init(|| {
            let home = output_of(Command::new(resource("fetch")).arg(self.version()));
            home.trim_end().into()
        })
    }

    /// Starts what [`java`](Self::java) names.
    pub fn start(self, main: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Process {
        Process::spawn_jvm(self.java(main).args(args))
    }

    /// A command for a program of `tests/spark/java`, or for a class of Spark's by its full name.
    ///
    /// The JVM is tuned to start quickly, not to run fast.
    pub fn java(self, main: &str) -> Command {
        self.java_with(&["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"], main)
    }

    /// The same, with other options for the JVM.
    pub fn java_with(self, options: &[&str], main: &str) -> Command {
        let classes = (!main.contains('.')).then(|| self.compile(main));
        let log_settings = resource("log4j2.properties");
        let mut java = Command::new("java");
        java.arg(format!("@{}", resource("jvm.options").display()))
            .arg(format!(
                "-Dlog4j2.configurationFile={}",
                log_settings.display()
            ))
            .args(options)
            .arg("-cp")
            .arg(env::join_paths(classes.into_iter().chain([self.jars()])).unwrap())
            .arg(main)
            .env("SPARK_LOCAL_IP", "127.0.0.1");
        java
    }

    fn jars(self) -> PathBuf {
        self.home().join("jars/*")
    }

    /// Compiles a program and the classes that it uses, unless no source has changed since last time.
    fn compile(self, program: &str) -> PathBuf {
        let sources = resource("java");
        let classes = env::current_exe()
            .unwrap()
            .with_file_name(format!("java-{}-{program}", self.version()));
        fs::create_dir_all(&classes).unwrap();
        let lock = fs::File::create(classes.join("lock")).unwrap();
        lock.lock().unwrap();

        let (stamp, current) = (classes.join("sources"), fingerprint(&sources));
        if !fs::read_to_string(&stamp).is_ok_and(|compiled| compiled == current) {
            output_of(
                Command::new("javac")
                    .args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"])
                    // The two lints left out find fault only with Spark's jars.
                    .args(["-Xlint:all,-path,-classfile", "-Werror"])
                    .args(["-proc:none", "-encoding", "UTF-8"])
                    .args(["-cp".into(), self.jars()])
                    .args(["-sourcepath".as_ref(), sources.as_os_str()])
                    .args(["-d".as_ref(), classes.as_os_str()])
                    .arg(sources.join(format!("{program}.java"))),
            );
            fs::write(stamp, current).unwrap();
        }
        classes
    }
}

fn resource(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "spark", name].iter().collect()
}

fn fingerprint(directory: &Path) -> String {
    let mut hasher = DefaultHasher::new();
    for entry in fs::read_dir(directory).unwrap() {
        fs::read(entry.unwrap().path()).unwrap().hash(&mut hasher);
    }
    hasher.finish().to_string()
}

/// One test's leave to run JVMs, which are too heavy for every test to run at once.
#[derive(Debug)]
pub(crate) struct JvmTurn;

static FREE_TURNS: Mutex<usize> = Mutex::new(2);
static TURN_ENDED: Condvar = Condvar::new();

impl JvmTurn {
    /// A test's later JVMs share its first one's turn, or tests could wait for each other for ever.
    pub(crate) fn wait() -> Arc<Self> {
        thread_local!(static HELD: RefCell<Weak<JvmTurn>> = const { RefCell::new(Weak::new()) });
        HELD.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            let free = FREE_TURNS.lock().unwrap();
            *TURN_ENDED.wait_while(free, |free| *free == 0).unwrap() -= 1;
            let turn = Arc::new(Self);
            HELD.set(Arc::downgrade(&turn));
            turn
        })
    }
}

impl Drop for JvmTurn {
    fn drop(&mut self) {
        *FREE_TURNS.lock().unwrap() += 1;
        TURN_ENDED.notify_one();
    }
}

/// Makes a live test for each release out of every named `fn(Spark)`.
#[macro_export]
macro_rules! on_each_spark {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs Java and Spark: run tests/spark/run"]
            fn spark_4() {
                super::$test($crate::Spark::V4);
            }

            #[test]
            #[ignore = "needs Java and Spark: run tests/spark/run"]
            fn spark_3() {
                super::$test($crate::Spark::V3);
            }
        }
    )+};
}
