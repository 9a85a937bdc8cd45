//! Files as other programs write them, whole and damaged.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::tempdir;
use tilewright::{Layout, Pass, View};
use tilewright_files::{TensorPath, parse_jobs, read_jobs, read_tensor, write_atomically, write_tensor};

const VALUES: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
const JOB: &str = r#"{"layer": {"batch": 1, "groups": 1, "in_channels_per_group": 2, "out_channels_per_group": 3, "input_size": [9], "kernel_size": [3]}}"#;

fn path(folder: &Path, name: &str) -> TensorPath {
    folder.join(name).into_os_string().into()
}

/// Writes a file and reads a tensor from it; `name` may end in `:TENSOR`.
fn read(name: &str, contents: &[u8]) -> Result<(Vec<usize>, Vec<f32>), String> {
    let folder = tempdir().unwrap();
    let path = path(folder.path(), name);
    fs::write(&path.file, contents).unwrap();
    let tensor = read_tensor(&path).map_err(|error| error.to_string())?;
    Ok((tensor.view().shape().to_vec(), tensor.view().to_vec().unwrap()))
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{:<117}\n", format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn little_endian() -> Vec<u8> {
    VALUES.map(f32::to_le_bytes).concat()
}

fn checkpoint() -> Vec<u8> {
    let data = little_endian();
    let view = |shape: &[usize], data| TensorView::new(Dtype::F32, shape.into(), data).unwrap();
    safetensors::serialize([("a", view(&[2], &data[..8])), ("b:0", view(&[2, 2], &data[8..]))], None).unwrap()
}

#[test]
fn npy_in_either_order_of_axes_and_bytes() {
    let (shape, big_endian) = (vec![2, 3], VALUES.map(f32::to_be_bytes).concat());
    assert_eq!(read("a.npy", &npy("'<f4'", "False", "(2, 3)", &little_endian())), Ok((shape.clone(), VALUES.into())));
    assert_eq!(read("A.NPY", &npy("'>f4'", "False", "(2, 3)", &big_endian)), Ok((shape.clone(), VALUES.into())));
    let transposed = vec![0.0, 2.0, 4.0, 1.0, 3.0, 5.0];
    assert_eq!(read("a.npy", &npy("'<f4'", "True", "(2, 3)", &little_endian())), Ok((shape, transposed)));
    assert_eq!(read("a.npy", &npy("'<f4'", "False", "(0, 3)", &[])), Ok((vec![0, 3], vec![])));
}

#[test]
fn a_tensor_of_a_checkpoint_by_name() {
    assert_eq!(read("m.safetensors:b:0", &checkpoint()), Ok((vec![2, 2], VALUES[2..].into())));
    assert!(read("m.safetensors", &checkpoint()).unwrap_err().contains("FILE.safetensors:NAME"));
    assert!(
        read("m.safetensors:c", &checkpoint())
            .unwrap_err()
            .contains(r#"no tensor "c"; it holds 2, starting with ["a""#)
    );
}

#[test]
fn every_truncation_is_named() {
    for (name, whole) in [("a.npy", npy("'<f4'", "False", "(6,)", &little_endian())), ("a.safetensors:a", checkpoint())]
    {
        for length in 0..whole.len() {
            let message = read(name, &whole[..length]).unwrap_err();
            assert!(message.contains(&name[..5]) && message.contains("truncated"), "{length} bytes: {message}");
        }
    }
}

#[test]
fn wrong_contents_are_refused_without_allocating_for_them() {
    for (name, contents, cause) in [
        ("a.npy", b"1,2,3\n4,5,6\n7,8,9\n".to_vec(), "not a .npy file"),
        ("a.npy", npy("'<f4'", "False", "(1000000, 1000000)", &[]), "needs 4000000000000 bytes"),
        ("a.npy", npy("'<f4'", "False", "(9999999999999, 9999999999999, 9999999999999)", &[]), "overflows"),
        ("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "header"),
        ("a.npy", npy("'|O'", "False", "(1,)", &[0; 8]), "not a number format"),
        ("a.npy", npy("[('a', '<f4')]", "False", "(1,)", &[0; 4]), "records"),
        ("a.npy", npy("'<f4'", "False", &"{".repeat(80), &[]), "other than an array"),
        ("a.safetensors", b"version https://git-lfs".to_vec(), "not a .safetensors file"),
        ("a.safetensors", b"\x02\0\0\0\0\0\0\0{x".to_vec(), "damaged"),
        ("a.csv", vec![], "must end in .npy or .safetensors"),
    ] {
        let message = read(name, &contents).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn strided_tensors_are_written_row_major() {
    let folder = tempdir().unwrap();
    let view = View::with_layout(&VALUES, 2, Layout::new(&[3, 2], &[-1, 3]).unwrap()).unwrap();
    let expected = [2.0f32, 5.0, 1.0, 4.0, 0.0, 3.0];
    write_tensor(&path(folder.path(), "a.npy"), &view).unwrap();
    let written = fs::read(folder.path().join("a.npy")).unwrap();
    let file = npyz::NpyFile::new(&written[..]).unwrap();
    assert_eq!((file.shape().to_vec(), file.into_vec::<f32>().unwrap()), (vec![3, 2], expected.into()));

    write_tensor(&path(folder.path(), "a.safetensors:y"), &view).unwrap();
    let written = fs::read(folder.path().join("a.safetensors")).unwrap();
    let tensor = SafeTensors::deserialize(&written).unwrap().tensor("y").unwrap();
    assert_eq!((tensor.shape(), tensor.data()), (&[3, 2][..], &expected.map(f32::to_le_bytes).concat()[..]));
}

#[test]
fn one_tensor_never_replaces_others() {
    let folder = tempdir().unwrap();
    let (file, view) = (folder.path().join("m.safetensors"), View::new(&VALUES, &[6]).unwrap());
    let write = |name: &str| write_tensor(&path(folder.path(), name), &view).map_err(|error| error.to_string());
    fs::write(&file, checkpoint()).unwrap();
    assert!(write("m.safetensors:a").unwrap_err().contains("would be lost"));
    assert_eq!(fs::read(&file).unwrap(), checkpoint());
    assert_eq!((write("n.safetensors:x"), write("n.safetensors:x")), (Ok(()), Ok(())));
    assert!(write("n.safetensors:y").unwrap_err().contains("would be lost"));
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("a");
    fs::write(&file, "old").unwrap();
    let failed = write_atomically(&file, |draft| draft.write_all(&[0; 100_000]).and(Err(io::Error::other("full"))));
    assert!(failed.unwrap_err().to_string().ends_with("a: full"));
    assert_eq!((fs::read_to_string(&file).unwrap().as_str(), fs::read_dir(&folder).unwrap().count()), ("old", 1));
    assert!(write_atomically(folder.path(), |_| Ok(())).is_err());
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempdir().unwrap();
    let (file, link) = (folder.path().join("a"), folder.path().join("link"));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    write_atomically(&link, |draft| draft.write_all(b"new")).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "new");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn job_files_as_people_save_them() {
    let layer = parse_jobs(JOB).unwrap().remove(0).layer;
    let utf16: Vec<u8> = format!("\u{feff}{JOB}\r\n{JOB}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let spread = JOB.replace(", ", ",\n\t").replace("[9]", "[9.0]");
    let texts = [format!("\u{feff}{JOB}\r\n\r\n{JOB}"), format!("[{JOB},\n{JOB}]"), format!("{spread}\n{spread}\n\n")];
    let folder = tempdir().unwrap();
    for contents in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        fs::write(folder.path().join("jobs"), contents).unwrap();
        let jobs = read_jobs(&folder.path().join("jobs")).unwrap();
        assert_eq!(jobs.iter().map(|job| (&job.layer, job.pass)).collect::<Vec<_>>(), [(&layer, Pass::Forward); 2]);
    }
}

#[test]
fn a_bad_job_is_named_by_line_and_field() {
    let error = |text: &str| parse_jobs(text).unwrap_err().to_string();
    assert!(
        error(&format!("{JOB}\n\n{}", JOB.replace("[9]", "[\"9\"]"))).starts_with("line 3: job.layer.input_size[0]")
    );
    assert!(error(&format!("{JOB}\n{}", &JOB[..40])).contains("line 2"));
    assert!(error(&format!("# é\n{JOB}")).ends_with("line 1 column 1, near `# é`"));
    assert!(error(&JOB.replace("[9]", "[9.5]")).contains("expected a whole number"));
    assert_eq!(error(" \n"), "there are no jobs in it");
}

#[test]
fn a_name_follows_the_extension_in_any_case() {
    let path = TensorPath::from(std::ffi::OsString::from("É.SAFETENSORS:W"));
    assert_eq!(path, TensorPath { file: "É.SAFETENSORS".into(), name: Some("W".into()) });
}
