//! See [`flintwire_fuzz::reduce`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(reduce);
