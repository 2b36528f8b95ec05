//! See [`flintwire_fuzz::link`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(link);
