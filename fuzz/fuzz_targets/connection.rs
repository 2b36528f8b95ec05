//! See [`flintwire_fuzz::connection`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(connection);
