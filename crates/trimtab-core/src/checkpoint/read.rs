//! Reading a checkpoint's tensors. Files are opened again for each read, so each read ends by checking that its file is
//! still the one whose header was read.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use burn::tensor::{DType, Device, Tensor, TensorData};
use ndarray::ArrayD;
use sha2::{Digest, Sha256};

use super::header::{Entry, Shard, Stamp};
use super::open::Checkpoint;
use crate::report::InputFile;
use crate::{Error, Float, device, host, memory};

/// Values that are read at a time. They stay in the second-level cache until they are converted.
const CHUNK_VALUES: usize = 1 << 16;

/// The bytes of a tensor, and maybe of others around it.
pub(super) trait Stream: Read + Seek {}

impl<T: Read + Seek> Stream for T {}

impl Checkpoint {
    /// The SHA-256 of the weights file in hexadecimal; for shards, of all of them joined in the order of their names.
    /// The weights of an adapter come after those of its base.
    ///
    /// # Errors
    /// A file cannot be read.
    pub fn sha256(&self) -> Result<String, Error> {
        Ok(self.input()?.sha256)
    }

    /// The path and that hash, for a report.
    ///
    /// # Errors
    /// A file cannot be read.
    pub fn input(&self) -> Result<InputFile, Error> {
        let mut hash = Sha256::new();
        let adapter = self.adapter_weights().map(Self::open_weights).transpose()?;
        for part in [self.base().unwrap_or(self)].into_iter().chain(&adapter) {
            part.hash_shards(&mut hash)?;
        }
        Ok(InputFile::hashed(self.path(), hash))
    }

    fn hash_shards(&self, hash: &mut Sha256) -> Result<(), Error> {
        let mut buffer = vec![0; 1 << 18];
        for shard in &self.contents.shards {
            self.read_shard(shard, 0, |file| {
                while let count @ 1.. = file.read(&mut buffer)? {
                    hash.update(&buffer[..count]);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Whether there is a tensor of that name in f32, f16 or bf16.
    pub fn is_float(&self, name: &str) -> bool {
        self.stored_float(name).is_ok()
    }

    /// A tensor's bytes as they are stored.
    ///
    /// # Errors
    /// There is no such tensor, or it cannot be read.
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>, Error> {
        let length = self.entry(name)?.len();
        self.require_memory(name, length / size_of::<f32>())?;
        let mut bytes = vec![0; length];
        self.read_tensor(name, &mut |file| file.read_exact(&mut bytes))?;
        Ok(bytes)
    }

    /// A tensor's values in f32, whatever they are.
    ///
    /// # Errors
    /// There is no such tensor, or it cannot be read.
    pub fn values(&self, name: &str) -> Result<ArrayD<f32>, Error> {
        let shape = self.entry(name)?.info.shape.as_slice();
        let float = self.stored_float(name)?;
        let count = shape.iter().product();
        self.require_memory(name, count)?;
        let mut values = host::zeros(count);
        self.each_chunk(name, 0..count, CHUNK_VALUES, |first, bytes| {
            float.widen(bytes, &mut values[first..][..bytes.len() / float.bytes()]);
            Ok(())
        })?;
        ArrayD::from_shape_vec(shape, values)
            .map_err(|error| Error::file(&self.file_of(name), format!("tensor `{name}`: {error}")))
    }

    /// A weight in f32. Its shape is checked before anything is allocated, and every value must be finite.
    ///
    /// # Errors
    /// The tensor is missing, has another shape, or holds a value that is not finite.
    pub fn weight(&self, name: &str, expected: &[usize]) -> Result<ArrayD<f32>, Error> {
        self.require_shape(name, expected)?;
        let values = self.values(name)?;
        match Float::F32.first_beyond(values.as_slice().expect("freshly read")) {
            Some(index) => Err(Error::NonFinite { path: self.file_of(name), name: name.into(), index }),
            None => Ok(values),
        }
    }

    /// Fails unless there is a tensor of that name and shape.
    ///
    /// # Errors
    /// The error gives the shape that was found, if any.
    pub fn require_shape(&self, name: &str, expected: &[usize]) -> Result<(), Error> {
        let found = self.entry(name)?.info.shape.clone();
        if found == expected {
            return Ok(());
        }
        Err(Error::TensorShape { path: self.file_of(name), name: name.into(), found, expected: expected.into() })
    }

    /// A [`weight`](Self::weight) on a device.
    ///
    /// # Errors
    /// The tensor is missing, has another shape, or holds a value that is not finite.
    pub fn tensor<const D: usize>(&self, name: &str, shape: [usize; D], device: &Device) -> Result<Tensor<D>, Error> {
        let data = TensorData::new(self.weight(name, &shape)?.into_raw_vec_and_offset().0, shape);
        Ok(Tensor::from_data(data, (device, DType::F32)))
    }

    pub(super) fn require_memory(&self, name: &str, values: usize) -> Result<(), Error> {
        memory::require(&device::cpu(), values, || format!("reading tensor `{name}` of `{}`", self.name()))
    }

    pub(super) fn entry(&self, name: &str) -> Result<&Entry, Error> {
        let missing = || Error::MissingTensor { path: self.file_of(name), name: name.into() };
        self.contents.tensors.get(name).ok_or_else(missing)
    }

    /// The type of a tensor, which must be one of floats.
    ///
    /// # Errors
    /// There is no such tensor, or it holds no floats.
    pub fn stored_float(&self, name: &str) -> Result<Float, Error> {
        let dtype = self.entry(name)?.info.dtype;
        let unsupported =
            || Error::TensorType { path: self.file_of(name), name: name.into(), dtype: dtype.to_string() };
        Float::of(dtype).ok_or_else(unsupported)
    }

    /// The file that holds a tensor, or that should list it.
    pub(crate) fn file_of(&self, name: &str) -> PathBuf {
        let contents = &self.contents;
        self.config_folder().join(match contents.tensors.get(name) {
            Some(Entry { adapted: Some(adapted), .. }) => return adapted.checkpoint.file_of(&adapted.name),
            Some(entry) => &contents.shards[entry.shard].name,
            None => contents.index.as_ref().map_or(&contents.shards[0].name, |index| &index.name),
        })
    }

    /// Hands `read` a stream that is at the start of a tensor.
    pub(super) fn read_tensor<T>(
        &self,
        name: &str,
        read: &mut dyn FnMut(&mut dyn Stream) -> io::Result<T>,
    ) -> Result<T, Error> {
        let entry = self.entry(name)?;
        if let Some(adapted) = &entry.adapted {
            return adapted.read(read);
        }
        let shard = &self.contents.shards[entry.shard];
        self.read_shard(shard, shard.data_start + entry.info.data_offsets.0 as u64, |file| read(file))
    }

    fn read_shard<T>(
        &self,
        shard: &Shard,
        start: u64,
        read: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> Result<T, Error> {
        let path = self.folder().join(&shard.name);
        let result = File::open(&path).and_then(|mut file| {
            file.seek(SeekFrom::Start(start))?;
            read(&mut file)
        });
        if Stamp::of(&fs::metadata(&path).map_err(Error::read(&path))?) != shard.stamp {
            return Err(Error::SourceChanged { path });
        }
        result.map_err(Error::read(&path))
    }
}
