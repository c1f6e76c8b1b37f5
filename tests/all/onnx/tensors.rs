//! `.npy` files and folders of inputs.

use eggja::import::{LoadOptions, read_inputs, read_npy, write_npy};
use eggja::{DType, Result, Scalar, Tensor, TensorType};

use super::model::*;

fn read(bytes: &[u8]) -> Result<Tensor> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    read_npy(file.path())
}

#[test]
fn every_element_type_and_rank_round_trips() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.npy");
    for &dtype in DType::ALL {
        for shape in [&[][..], &[3], &[2, 0], &[2, 1, 3]] {
            let element = |at| Scalar::from_int(dtype, at as i128 - 2);
            let tensor = Tensor::from_fn(TensorType::new(dtype, shape).unwrap(), element).unwrap();
            write_npy(&path, &tensor).unwrap();
            assert_eq!(read_npy(&path).unwrap(), tensor);
        }
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn fortran_order_and_big_endian_read_right() {
    // Element [i, j, k] is 100 i + 10 j + k, and the first axis moves fastest.
    let columns: [i16; 12] = [0, 100, 10, 110, 20, 120, 1, 101, 11, 111, 21, 121];
    let rows = [0, 1, 10, 11, 20, 21, 100, 101, 110, 111, 120, 121].map(f64::from);
    for (descr, encode) in [("'<i2'", i16::to_le_bytes as fn(i16) -> [u8; 2]), ("'>i2'", i16::to_be_bytes)] {
        let tensor = read(&npy(descr, true, "2, 3, 2", columns.map(encode).as_flattened())).unwrap();
        assert_eq!((tensor.shape(), tensor.to_f64()), (&[2, 3, 2][..], rows.to_vec()));
    }
    assert_eq!(read(&npy("'>f8'", false, "", &1.5f64.to_be_bytes())).unwrap().to_f64(), [1.5]);
}

#[test]
fn every_spelling_of_a_header_that_numpy_reads() {
    let wanted = Tensor::from_f32(&[2, 1], &[1.0, 2.0]).unwrap();
    for descr in ["'=f4'", "'|f4'", "'f4'", "'<f'", "'float32'", "\"single\"", "u'<f4'"] {
        for shape in ["2, 1", "2L, 1L", "\r\n2,\n1,"] {
            assert_eq!(read(&npy(descr, true, shape, wanted.bytes())).unwrap(), wanted, "{descr} {shape}");
        }
    }
    assert_eq!(read(&npy("'>h'", false, "", &[1, 2])).unwrap().to_f64(), [258.0]);
    assert_eq!(read(&npy("'b'", false, "", &[255])).unwrap().to_f64(), [-1.0]);
    assert_eq!(read(&npy("'?'", false, "", &[1])).unwrap().dtype(), DType::Bool);
    let first = npy("'<f4'", false, "2, 1", wanted.bytes());
    for version in [2, 3] {
        assert_eq!(read(&[&first[..6], &[version, 0], &first[8..10], &[0, 0], &first[10..]].concat()).unwrap(), wanted);
    }
}

#[test]
fn a_file_that_is_no_tensor_is_refused_by_cause() {
    let whole = npy("'<f4'", false, "2,", &[0; 8]);
    for (bytes, cause) in [
        (whole[..whole.len() - 1].to_vec(), "truncated"),
        (whole[..20].to_vec(), "truncated"),
        ([&whole[..], &[0]].concat(), "takes 8 bytes"),
        (whole.repeat(2), "several arrays"),
        ([&whole[..6], &[4], &whole[7..]].concat(), "version 4.0"),
        (b"PK\x03\x04".to_vec(), ".npz"),
        (b"1.0, 2.0".to_vec(), "not a `.npy` file"),
        (npy("'<c8'", false, "1,", &[0; 8]), "`<c8`"),
        (npy("'|O'", false, "1,", &[0; 8]), "`|O`"),
        (npy("[('a', '<f4')]", false, "1,", &[0; 4]), "records"),
        (npy("'<f4'", false, "4294967296, 4294967296, 4", &[]), "too large"),
        (npy("'<f4'", false, "2000000, 2000000", &[]), "limit"),
        (npy("'<f4'", false, &"(".repeat(5000), &[]), "records"),
    ] {
        let message = read(&bytes).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_folder_binds_by_name_then_by_position() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = ["w", "a/b", "größe", "c"].map(|name| value(name, FLOAT, "1"));
    let program =
        graph(inputs, [], &["c"]).storing(stored_floats("w", &[4.0])).at_opset(18).load(&LoadOptions::default());
    std::fs::write(folder.path().join("input_0.pb"), stored_floats("", &[1.0])).unwrap();
    std::fs::write(folder.path().join("input_1.pb"), stored_floats("c", &[3.0])).unwrap();
    for name in ["größe.npy", "output_0.npy"] {
        write_npy(folder.path().join(name), &floats(&[2.0])).unwrap();
    }
    let bound = read_inputs(folder.path()).unwrap().bind(program.inputs()).unwrap();
    assert_eq!(bound, [4.0, 1.0, 2.0, 3.0].map(|x| floats(&[x])));
}
