"""The bridge to SeqIO and TFDS. Only `environment` can be imported without loading TensorFlow."""
