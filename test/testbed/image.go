package testbed

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

// BusyboxTar returns the path of a tar of [Busybox]'s root filesystem, for `lockrun image import TAR NAME`.
// Its files are root's, and its /tmp is open to all.
func BusyboxTar(t testing.TB) string {
	t.Helper()
	root, path := Busybox(t), TempDir(t)+"/busybox.tar"
	script := `chmod 1777 "$1/tmp" && tar -C "$1" --owner=0 --group=0 --numeric-owner --sort=name -cf "$2" . && chmod 644 "$2"`
	if outcome := Run(t, exec.Command("sh", "-c", script, "sh", root, path)); outcome.Code != 0 {
		t.Fatal(outcome)
	}
	return path
}

// Layer returns a tar with one entry for each description: a name, which ends in a slash for a
// directory, and then any of text=, symlink=, link=, mode=OCTAL, owner=UID:GID, type=FLAG and
// xattr:NAME=, with spaces between them.
func Layer(t testing.TB, entries ...string) []byte {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, entry := range entries {
		header, text := describeEntry(t, strings.Split(entry, " "))
		Must(t, archive.WriteHeader(header))
		_, err := io.WriteString(archive, text)
		Must(t, err)
	}
	Must(t, archive.Close())
	return layer.Bytes()
}

// LayerTime is the modification time of each entry of a [Layer].
const LayerTime = 1_000_000_000

// NetRaw describes an entry with the file capability cap_net_raw=ep.
const NetRaw = "xattr:security.capability=%01%00%00%02%00%20%00%00%00%00%00%00%00%00%00%00%00%00%00%00"

func describeEntry(t testing.TB, fields []string) (header *tar.Header, text string) {
	t.Helper()
	header = &tar.Header{Typeflag: tar.TypeReg, Name: fields[0], Mode: 0o644, ModTime: time.Unix(LayerTime, 0), PAXRecords: map[string]string{}}
	if strings.HasSuffix(header.Name, "/") {
		header.Typeflag, header.Mode = tar.TypeDir, 0o755
	}
	for _, field := range fields[1:] {
		key, value, _ := strings.Cut(field, "=")
		value, err := url.PathUnescape(value)
		Must(t, err)
		switch key {
		case "text":
			text, header.Size = value, int64(len(value))
		case "symlink":
			header.Typeflag, header.Linkname = tar.TypeSymlink, value
		case "link":
			header.Typeflag, header.Linkname = tar.TypeLink, value
		case "mode":
			header.Mode, err = strconv.ParseInt(value, 8, 64)
		case "owner":
			_, err = fmt.Sscanf(value, "%d:%d", &header.Uid, &header.Gid)
		case "type":
			header.Typeflag = value[0]
		default:
			header.PAXRecords["SCHILY.xattr."+strings.TrimPrefix(key, "xattr:")] = value
		}
		Must(t, err)
	}
	return header, text
}

// SavedImage returns the path of an archive such as docker save writes. config is the JSON of the
// image's Env, Cmd and so on.
func SavedImage(t testing.TB, config string, layers ...[]byte) string {
	t.Helper()
	var saved bytes.Buffer
	archive := tar.NewWriter(&saved)
	add := func(name string, content []byte) {
		Must(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o644}))
		_, err := archive.Write(content)
		Must(t, err)
	}
	var names, ids []string
	for i, layer := range layers {
		names, ids = append(names, fmt.Sprintf(`"%d/layer.tar"`, i)), append(ids, fmt.Sprintf(`"sha256:%x"`, sha256.Sum256(layer)))
		add(fmt.Sprint(i, "/layer.tar"), layer)
	}
	add("config.json", fmt.Appendf(nil, `{"os":"linux","architecture":%q,"config":%s,"rootfs":{"type":"layers","diff_ids":[%s]}}`,
		runtime.GOARCH, config, strings.Join(ids, ",")))
	add("manifest.json", fmt.Appendf(nil, `[{"Config":"config.json","Layers":[%s]}]`, strings.Join(names, ",")))
	Must(t, archive.Close())
	return WriteFile(t, TempDir(t)+"/saved.tar", saved.String(), 0o644)
}
