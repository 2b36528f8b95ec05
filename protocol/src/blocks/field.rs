use bytes::{BufMut, Bytes};

use crate::wire::{FieldError, Reader, WriteField};

/// A value that a block message can hold.
pub(super) trait Field: Sized {
    /// The fewest bytes that one takes, which bounds the count of a list.
    const MIN_LEN: usize;

    fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError>;

    fn write(&self, out: &mut impl BufMut);
}

macro_rules! integer_fields {
    ($($int:ty),*) => {$(
        impl Field for $int {
            const MIN_LEN: usize = size_of::<Self>();

            fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError> {
                r.array(field).map(Self::from_be_bytes)
            }

            fn write(&self, out: &mut impl BufMut) {
                out.put_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integer_fields!(u8, i32, i64);

impl Field for bool {
    const MIN_LEN: usize = 1;

    fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError> {
        Ok(u8::read(r, field)? != 0)
    }

    fn write(&self, out: &mut impl BufMut) {
        out.put_u8(u8::from(*self));
    }
}

impl Field for String {
    const MIN_LEN: usize = 4;

    fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError> {
        r.string(field)
    }

    fn write(&self, out: &mut impl BufMut) {
        out.put_counted(self);
    }
}

impl Field for Bytes {
    const MIN_LEN: usize = 4;

    fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError> {
        r.bytes(field).map(Self::copy_from_slice)
    }

    fn write(&self, out: &mut impl BufMut) {
        out.put_counted(self);
    }
}

impl<T: Field> Field for Vec<T> {
    const MIN_LEN: usize = 4;

    fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError> {
        let count = r.count(T::MIN_LEN, field)?;
        let mut items = Self::with_capacity(count);
        for _ in 0..count {
            items.push(T::read(r, field)?);
        }
        Ok(items)
    }

    fn write(&self, out: &mut impl BufMut) {
        out.put_count(self.len());
        self.iter().for_each(|item| item.write(out));
    }
}
