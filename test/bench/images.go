package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const largeImageFiles, largeImageFileSize = 10_000, 20 << 10

var imageWorkloads = []workload{
	{name: "image-start", title: "busybox `true` in a stored image of 10,000 files and 200 MB", prepare: prepareImages},
}

func prepareImages(b *bench, dir string) ([]command, error) {
	plain, err := plainRun(dir)
	plain.env = append(plainEnvironment(dir), "LOCKRUN_HOME="+os.Getenv("LOCKRUN_HOME"))
	inImage := func(name string, files int) command {
		archive := filepath.Join(dir, name+".tar")
		if err = errors.Join(err, writeRootfsTar(archive, files)); err == nil {
			err = b.execute(lockrun(dir, "image", "import", archive, name))
		}
		c := plain
		c.args = []string{"--image", name, "--", "/bin/true"}
		return c
	}
	commands := []command{inImage("large", largeImageFiles), plain.as("a plain single run", 1.5), inImage("small", 0).as("an image of one file", sameTarget)}
	flushDisk(dir)
	return commands, err
}

// writeRootfsTar writes busybox as /bin/true, and that many other files.
func writeRootfsTar(path string, files int) error {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	program, err := os.ReadFile(busybox)
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	add := func(name string, content []byte) {
		if err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err == nil {
			_, err = archive.Write(content)
		}
	}
	add("bin/true", program)
	for i := 0; i < files && err == nil; i++ {
		add(fmt.Sprintf("usr/share/%d/%d", i/100, i), program[:largeImageFileSize])
	}
	return errors.Join(err, archive.Close(), file.Close())
}
