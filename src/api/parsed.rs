//! A text argument that names something. Where it is a constant, it is parsed once.

use rank::Result;

use crate::pg::call::Call;

pub struct Parsed<T> {
    position: usize,
    name: &'static str,
    parse: fn(&str) -> Result<T>,
    constant: Option<T>,
}

impl<T: Clone> Parsed<T> {
    pub fn new(
        call: &Call,
        position: usize,
        name: &'static str,
        parse: fn(&str) -> Result<T>,
    ) -> Result<Self> {
        let varying = Self { position, name, parse, constant: None };
        let is_constant =
            call.arg_exprs().get(position).is_some_and(|arg| arg.constant().is_some());
        Ok(Self { constant: is_constant.then(|| varying.get(call)).transpose()?, ..varying })
    }

    #[inline]
    pub fn get(&self, call: &Call) -> Result<T> {
        self.constant
            .clone()
            .map_or_else(|| (self.parse)(&call.required(self.position, self.name)?.text()), Ok)
    }
}
