//! See [`flintwire_fuzz::frame_decoder`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(frame_decoder);
