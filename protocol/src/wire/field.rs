//! The primitives that frames and bodies are made of. Integers are big-endian.

use bytes::BufMut;

use super::FieldError;

/// A checked cursor. Each read names its field, so that an error can.
#[derive(Debug)]
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn take(&mut self, len: usize, field: &'static str) -> Result<&'a [u8], FieldError> {
        self.0
            .split_off(..len)
            .ok_or(FieldError::Truncated { field })
    }

    pub(crate) fn array<const N: usize>(
        &mut self,
        field: &'static str,
    ) -> Result<[u8; N], FieldError> {
        let (array, rest) = self
            .0
            .split_first_chunk()
            .ok_or(FieldError::Truncated { field })?;
        self.0 = rest;
        Ok(*array)
    }

    pub(crate) fn i32(&mut self, field: &'static str) -> Result<i32, FieldError> {
        self.array(field).map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self, field: &'static str) -> Result<i64, FieldError> {
        self.array(field).map(i64::from_be_bytes)
    }

    /// The count of a list whose items take at least `item_size` bytes each. It is checked against
    /// the bytes present, so it is safe to allocate from.
    pub(crate) fn count(
        &mut self,
        item_size: usize,
        field: &'static str,
    ) -> Result<usize, FieldError> {
        let count = self.i32(field)?;
        let available = self.0.len();
        usize::try_from(count)
            .ok()
            .filter(|&count| count <= available / item_size)
            .ok_or(FieldError::BadCount {
                field,
                count,
                available,
            })
    }

    pub(crate) fn bytes(&mut self, field: &'static str) -> Result<&'a [u8], FieldError> {
        let len = self.count(1, field)?;
        self.take(len, field)
    }

    /// Invalid UTF-8 becomes U+FFFD, as it does in Spark.
    pub(crate) fn string(&mut self, field: &'static str) -> Result<String, FieldError> {
        Ok(String::from_utf8_lossy(self.bytes(field)?).into_owned())
    }
}

/// The writing side of [`Reader`].
pub(crate) trait WriteField: BufMut {
    /// A count beyond `i32` implies a frame beyond the wire's limit, which is refused when framed.
    fn put_count(&mut self, count: usize) {
        self.put_i32(count as i32);
    }

    fn put_counted(&mut self, bytes: impl AsRef<[u8]>) {
        self.put_count(bytes.as_ref().len());
        self.put_slice(bytes.as_ref());
    }
}

impl<B: BufMut> WriteField for B {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_checked_against_the_size_of_its_items() {
        let count = |len| Reader::new(&[&[0, 0, 0, 2], &[0; 16][..len]].concat()).count(8, "ids");
        assert_eq!(count(16), Ok(2));
        assert!(matches!(count(15), Err(FieldError::BadCount { .. })));
    }
}
