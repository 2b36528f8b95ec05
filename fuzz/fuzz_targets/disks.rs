//! See [`flintwire_fuzz::disks`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(disks);
