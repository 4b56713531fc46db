package source

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/image/reference"
	"github.com/lockrun/lockrun/test/testbed"
)

func TestChoosePlatform(t *testing.T) {
	var entries []Descriptor
	for _, p := range []Platform{
		{"unknown", "unknown", ""}, {"windows", "amd64", ""}, {"linux", "amd64", "v3"}, {"linux", "amd64", ""},
		{"linux", "arm", "v5"}, {"linux", "arm", "v7"}, {"linux", "arm64", "v8"},
	} {
		entries = append(entries, Descriptor{Platform: &p})
	}
	for text, want := range map[string]string{
		"linux/amd64": "linux/amd64", "x86_64": "linux/amd64", "linux/amd64/v4": "linux/amd64/v3", "arm64": "linux/arm64/v8",
		"linux/arm": "linux/arm/v7", "linux/arm/v6": "linux/arm/v5",
	} {
		p, err := ParsePlatform(text)
		testbed.Must(t, err)
		if got, err := p.choose(entries); err != nil || got.Platform.String() != want {
			t.Errorf("%s: got %v (%v), want %s", text, got.Platform, err, want)
		}
	}
	if _, err := (Platform{OS: "linux", Architecture: "s390x"}).choose(entries); err == nil || !strings.Contains(err.Error(), "linux/arm64/v8") {
		t.Errorf("want an error that lists the platforms, got %v", err)
	}
}

type memory map[string]string

func (m memory) open(name string) (io.ReadCloser, int64, error) {
	content, ok := m[name]
	if !ok {
		return nil, 0, os.ErrNotExist
	}
	return io.NopCloser(strings.NewReader(content)), int64(len(content)), nil
}

// add stores a blob, and returns its descriptor.
func (m memory) add(content string) string {
	m[BlobPath(Digest([]byte(content)))] = content
	return fmt.Sprintf(`{"digest":%q,"size":%d}`, Digest([]byte(content)), len(content))
}

func TestSignaturesInALayoutAreNotImages(t *testing.T) {
	m := memory{"oci-layout": "{}"}
	image := m.add(`{"config":` + m.add(`{"os":"linux"}`) + `}`)
	signature := strings.TrimSuffix(m.add(`{"config":{"mediaType":"application/vnd.oci.empty.v1+json"}}`), "}")
	for _, mark := range []string{
		`"annotations":{"io.containerd.manifest.subject":"sha256:0"}`, `"annotations":{"vnd.docker.reference.type":"attestation-manifest"}`,
		`"platform":{"os":"unknown","architecture":"unknown"}`, `"annotations":{"kind":"dev.cosignproject.cosign/sigs"}`,
		`"annotations":{"org.opencontainers.image.ref.name":"sha256-0.sig"}`,
	} {
		m["index.json"] = `{"manifests":[` + signature + `,` + mark + `},` + image + `]}`
		if found, err := Files(m.open).Image(Choice{Platform: Host()}); err != nil || string(found.Configuration) != `{"os":"linux"}` {
			t.Errorf("beside an entry with %s: got %v, %v", mark, found, err)
		}
	}
}

func TestBadManifestsAreRefused(t *testing.T) {
	m := memory{}
	nested := `{"config":` + m.add(`{}`) + `}`
	for range maxNesting {
		nested = `{"manifests":[` + m.add(nested) + `]}`
	}
	altered := m.add(`{"os":"linux"}`)
	m[BlobPath(Digest([]byte(`{"os":"linux"}`)))] = `{"os":"LINUX"}`
	for document, want := range map[string]string{
		`<html>`:              "malformed",
		`{"schemaVersion":1}`: "schema 1",
		`{}`:                  "neither an image nor an index",
		nested:                "nested past the limit",

		`{"config":{"mediaType":"application/vnd.cncf.helm.config.v1+json"}}`:      "not a container image",
		`{"config":{"digest":"sha256:../../x"}}`:                                   "not a SHA-256 digest",
		`{"config":` + altered + `}`:                                               "wrong digest",
		`{"config":` + m.add(`{"os":"windows"}`) + `}`:                             "not Linux",
		`{"config":` + m.add(strings.Repeat(" ", MaxDocument+1)) + `}`:             "larger than the limit of 8 MiB",
		`{"config":` + m.add(`{"rootfs":{"diff_ids":["../x"]}}`) + `}`:             "not a SHA-256 digest",
		`{"config":` + m.add(`{}`) + `,"layers":[` + m.add("without an id") + `]}`: "has 1 layers, and the configuration 0",
	} {
		if _, err := Resolve(Files(m.open), []byte(document), Host()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %s", document, err, want)
		}
	}
}

// A header may be a mebibyte long, and a name that is cut from it must not keep all that alive.
func TestScanKeepsNoLongHeaders(t *testing.T) {
	var entries []string
	for i := range 32 {
		entries = append(entries, fmt.Sprint(i, strings.Repeat("/", 1<<19), "."), fmt.Sprint("link", i, " link=0"))
	}
	archive := bytes.NewReader(testbed.Layer(t, entries...))
	var members Members
	var err error
	if kept := testbed.HeapKeptBy(func() { members, err = Scan(archive, archive.Size) }); err != nil || kept > 4<<20 || len(members) != 64 {
		t.Errorf("%d members keep %d bytes: %v", len(members), kept, err)
	}
	runtime.KeepAlive(archive)
}

func checkImage(t *testing.T, image *Image) {
	for _, layer := range image.Layers {
		if !reference.IsDigest(layer.DiffID) {
			t.Errorf("the diff id %q would be a file's name", layer.DiffID)
		}
		_, _ = ReadDocument(layer.Open())
	}
}

func FuzzManifest(f *testing.F) {
	const manifest = `{"config":CONFIG,"layers":[LAYER]}`
	f.Add(`{"manifests":[MANIFEST]}`, manifest, `{"rootfs":{"diff_ids":["`+Digest([]byte("layer"))+`"]}}`)
	f.Fuzz(func(t *testing.T, index, manifest, configuration string) {
		m := memory{"oci-layout": "{}"}
		manifest = strings.NewReplacer("CONFIG", m.add(configuration), "LAYER", m.add("layer")).Replace(manifest)
		m["index.json"] = strings.ReplaceAll(index, "MANIFEST", m.add(manifest))
		if image, err := Files(m.open).Image(Choice{Platform: Host()}); err == nil {
			checkImage(t, image)
		}
	})
}

func FuzzArchive(f *testing.F) {
	f.Add([]byte(testbed.ReadFile(f, testbed.SavedImage(f, "{}", testbed.Layer(f, "a")))))
	f.Fuzz(func(t *testing.T, tar []byte) {
		archive := bytes.NewReader(tar)
		members, err := Scan(archive, func() int64 { return archive.Size() - int64(archive.Len()) })
		if err != nil {
			return
		}
		if image, err := members.In(archive).Image(Choice{Platform: Host()}); err == nil {
			checkImage(t, image)
		}
	})
}
