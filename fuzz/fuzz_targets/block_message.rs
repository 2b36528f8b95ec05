//! See [`flintwire_fuzz::block_message`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(block_message);
