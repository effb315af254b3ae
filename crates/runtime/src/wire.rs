//! Values on their way to another process of the same version. Nothing here is ever stored.
//!
//! A field of a library's type takes `#[serde(with = "runtime::wire")]`.

use std::sync::Arc;

use base::options::Options;
use base::time::Tz;
use base::{Result, error};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::ScalarValue;
use datafusion_proto::protobuf;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(value)?)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(bytes)?)
}

/// Lets a type without serde support be sent, by converting it to a `Form` that has such support.
///
/// `unpack` must restore from the result of `pack` all that the receiver needs. The form is never stored, so it may
/// change between versions.
pub trait Wire: Sized {
    type Form: Serialize + DeserializeOwned;

    fn pack(&self) -> Result<Self::Form>;
    fn unpack(form: Self::Form) -> Result<Self>;
}

pub fn serialize<T: Wire, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.pack().map_err(serde::ser::Error::custom)?.serialize(serializer)
}

pub fn deserialize<'de, T: Wire, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::unpack(T::Form::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

macro_rules! wire {
    ($type:ty as $form:ty, |$value:ident| $pack:expr, |$packed:pat_param| $unpack:expr) => {
        impl Wire for $type {
            type Form = $form;

            fn pack(&self) -> Result<$form> {
                let $value = self;
                Ok($pack)
            }

            fn unpack($packed: $form) -> Result<Self> {
                Ok($unpack)
            }
        }
    };
    ($type:ty as $message:ty) => {
        wire!($type as Vec<u8>, |value| <$message>::try_from(value)?.encode_to_vec(), |bytes| {
            Self::try_from(&<$message>::decode(&bytes[..])?)?
        });
    };
}

wire!(DataType as protobuf::ArrowType);
wire!(Field as protobuf::Field);
wire!(Schema as protobuf::Schema);
wire!(ScalarValue as protobuf::ScalarValue);
wire!(Fields as Vec<Vec<u8>>, |fields| fields.to_vec().pack()?, |form| Vec::<FieldRef>::unpack(form)?.into());
wire!(Tz as String, |zone| zone.name().to_owned(), |name| name.parse().map_err(|_| error!("unknown zone {name}"))?);
wire!((String, SortOptions) as (String, bool, bool), |key| (key.0.clone(), key.1.descending, key.1.nulls_first), |(
    name,
    descending,
    nulls_first,
)| (
    name,
    SortOptions { descending, nulls_first }
));
wire!(
    Options as Vec<(String, String)>,
    |options| options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
    |pairs| {
        let mut options = Options::default();
        for (key, value) in &pairs {
            options.insert(key.as_str().into(), value.as_str().into())?;
        }
        options
    }
);

impl<T: Wire> Wire for Arc<T> {
    type Form = T::Form;

    fn pack(&self) -> Result<Self::Form> {
        T::pack(self)
    }

    fn unpack(form: Self::Form) -> Result<Self> {
        T::unpack(form).map(Arc::new)
    }
}

impl<T: Wire> Wire for Option<T> {
    type Form = Option<T::Form>;

    fn pack(&self) -> Result<Self::Form> {
        self.as_ref().map(T::pack).transpose()
    }

    fn unpack(form: Self::Form) -> Result<Self> {
        form.map(T::unpack).transpose()
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Form = Vec<T::Form>;

    fn pack(&self) -> Result<Self::Form> {
        self.iter().map(T::pack).collect()
    }

    fn unpack(form: Self::Form) -> Result<Self> {
        form.into_iter().map(T::unpack).collect()
    }
}
