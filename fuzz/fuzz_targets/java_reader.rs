//! See [`flintwire_fuzz::java_reader`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(java_reader);
