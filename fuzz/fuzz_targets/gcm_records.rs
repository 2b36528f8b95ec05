//! See [`flintwire_fuzz::gcm_records`].
#![cfg_attr(fuzzing, no_main)]

flintwire_fuzz::target!(gcm_records);
