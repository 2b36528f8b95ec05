//! See [`flintwire_fuzz::java_mapping`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(java_mapping);
