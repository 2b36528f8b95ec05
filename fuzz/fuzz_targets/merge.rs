//! See [`flintwire_fuzz::merge`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(merge);
