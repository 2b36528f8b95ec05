//! See [`flintwire_fuzz::interceptor`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(interceptor);
