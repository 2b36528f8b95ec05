//! See [`flintwire_fuzz::session`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(session);
