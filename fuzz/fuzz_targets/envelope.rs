//! See [`flintwire_fuzz::envelope`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(envelope);
