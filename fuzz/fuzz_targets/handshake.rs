//! See [`flintwire_fuzz::handshake`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(handshake);
