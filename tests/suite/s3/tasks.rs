//! Inputs and stages as another process gets them, on a disk and on S3.

use std::io::Write;
use std::path::{Path, PathBuf};

use base::options::{Options, SaveMode};
use files::write::{Save, Stage, Target};
use files::{FORMATS, Input};

use super::server::{ACCESS_KEY, Bucket, SECRET_KEY, SERVER};

fn options() -> Options {
    let mut options = Options::default();
    for (key, value) in [("endpoint", &*SERVER.endpoint), ("accessKey", ACCESS_KEY), ("secretKey", SECRET_KEY)] {
        options.insert(key.into(), value.into()).unwrap();
    }
    options
}

fn sent(input: &Input) -> Input {
    serde_json::from_str(&serde_json::to_string(input).unwrap()).unwrap()
}

#[test]
fn a_large_input_is_sent_as_its_path_and_a_small_one_as_its_bytes() {
    let bucket = Bucket::new();
    for (size, is_small) in [(100, true), (500_000, false), (2_000_000, false)] {
        let local = bucket.scratch.path("a.txt");
        bucket.put("a.txt", "a".repeat(size));
        bucket.scratch.write("a.txt", "a".repeat(size));
        let inputs =
            [&local, Path::new(&bucket.url("a.txt"))].map(|path| files::list(path, &options()).unwrap().remove(0));
        for input in &inputs {
            assert!(input.is_at_its_path() && serde_json::to_string(input).unwrap().len() < 2000);
            assert_eq!(sent(input).bytes(90..100).unwrap(), "aaaaaaaaaa");
        }
        assert!(!format!("{:?}", inputs[1]).contains(SECRET_KEY));
        bucket.put("a.txt", "b".repeat(size));
        bucket.scratch.write("new.txt", "b".repeat(size));
        std::fs::rename(bucket.scratch.path("new.txt"), &local).unwrap();
        assert_eq!(inputs[0].is_at_its_path(), is_small);
        for (input, words) in inputs.iter().zip(["every executor must see the same file", "was replaced"]) {
            match sent(input).bytes(90..100) {
                Ok(bytes) => assert!(is_small && bytes == "aaaaaaaaaa"),
                Err(error) => assert!(!is_small && [words, &input.name].iter().all(|it| error.message().contains(it))),
            }
        }
    }
}

#[test]
fn a_commit_publishes_only_the_files_that_it_is_given() {
    let (bucket, options) = (Bucket::new(), &options());
    for path in [bucket.scratch.path("t"), bucket.url("t").into()] {
        let format = *FORMATS.iter().find(|format| format.name() == "json").unwrap();
        let (mode, partition_by, needed_later) = (SaveMode::Overwrite, &[], &[]);
        let save = Save { format, path: &path, mode, options, partition_by, needed_later, is_check: false };
        let target = Target::new(&save, None).unwrap().unwrap();
        let staged = target.stage().unwrap();
        let stage: Stage = serde_json::from_str(&serde_json::to_string(&staged.handle()).unwrap()).unwrap();
        assert!(!format!("{stage:?}").contains(SECRET_KEY));
        for n in 1..=2 {
            let mut output = stage.create(Path::new(&format!("part-{n}.json"))).unwrap();
            write!(output, r#"{{"n":{n}}}"#).unwrap();
            output.close().unwrap();
        }
        target.commit(staged, vec![PathBuf::from("part-2.json")]).unwrap();
        assert_eq!(bucket.numbers(&format!("json.`{}`", path.display())), [2]);
    }
    assert_eq!(bucket.keys(), ["t/_tailrace_manifest", "t/part-2.json"]);
    assert_eq!(bucket.open_uploads("t/part-1.json"), 0);
    assert_eq!(bucket.scratch.path("").read_dir().unwrap().count(), 1);
}
