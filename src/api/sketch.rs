//! `decay_sketch`

use quant::sketch::{self, Bits};
use rank::error::Class;
use rank::{Error, Result};

use crate::pg::call::{Call, export};
use crate::pg::catalog;
use crate::pg::vector::VectorType;

export! {
    "decay_sketch" => sketch,
}

pub fn sketch(call: &Call) -> Result<Option<Vec<u8>>> {
    let vector_type = call.with_site(argument_type, |vector_type| Ok(*vector_type))?;
    let bits = Bits::new(call.required(1, "bits")?.int32())?;
    Ok(call.arg(0).map(|vector| sketch::encode(&vector_type.read(vector), bits)))
}

fn argument_type(call: &Call) -> Result<VectorType> {
    VectorType::of(call.arg_type(0)).ok_or_else(|| {
        Error::new(
            Class::WrongType,
            format!(
                "decay_sketch takes vector, halfvec or real[], got {}",
                catalog::type_name(call.arg_type(0))
            ),
            "Cast the embedding to one of these.",
        )
    })
}
