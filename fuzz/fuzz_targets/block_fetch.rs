//! See [`flintwire_fuzz::block_fetch`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(block_fetch);
