package authority

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io"
	"strconv"
)

// SystemBundles are where distributions keep the PEM file of the system's authorities, the most common first.
var SystemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// PEM returns the authority's certificate as a bundle has it.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate()})
}

// A Java key store (JKS) is this header, the number of entries, the entries, and a digest of all that.
const (
	javaStoreHeader = "\xfe\xed\xfe\xed\x00\x00\x00\x02"
	javaEntriesAt   = len(javaStoreHeader) + 4
	// javaDigestSeed is the password of every JDK's cacerts in UTF-16, and then a phrase that the format fixes.
	javaDigestSeed = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" + "Mighty Aphrodite"
)

// JavaStore is a cacerts file that is made from another. It is Head, then the other's entries, and then Tail.
type JavaStore struct {
	Head, Tail []byte
	// EntriesAt and EntriesSize say where the entries are in the other file.
	EntriesAt, EntriesSize int
}

// ExtendJavaStore adds a bundle's certificates to a cacerts file of some size. It fails if that is not in the JKS format.
func ExtendJavaStore(base io.Reader, size int, bundle []byte) (JavaStore, error) {
	store := JavaStore{Head: make([]byte, javaEntriesAt), EntriesAt: javaEntriesAt, EntriesSize: size - javaEntriesAt - sha1.Size}
	if _, err := io.ReadFull(base, store.Head); err != nil || store.EntriesSize < 0 || !bytes.HasPrefix(store.Head, []byte(javaStoreHeader)) {
		return JavaStore{}, errors.New("it is not in the JKS format")
	}
	count := binary.BigEndian.Uint32(store.Head[len(javaStoreHeader):])
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			count++
			store.Head = appendJavaEntry(store.Head, "lockrun-"+strconv.Itoa(int(count)), block.Bytes)
		}
	}
	binary.BigEndian.PutUint32(store.Head[len(javaStoreHeader):], count)
	digest := sha1.New()
	digest.Write([]byte(javaDigestSeed))
	digest.Write(store.Head)
	_, err := io.CopyN(digest, base, int64(store.EntriesSize))
	store.Tail = digest.Sum(nil)
	return store, err
}

// NewJavaStore returns a cacerts file with a bundle's certificates. Newer JDKs come with PKCS #12, but read JKS too.
func NewJavaStore(bundle []byte) []byte {
	empty := append([]byte(javaStoreHeader), make([]byte, 4+sha1.Size)...)
	store, _ := ExtendJavaStore(bytes.NewReader(empty), len(empty), bundle) // that is in the format
	return append(store.Head, store.Tail...)
}

func appendJavaEntry(store []byte, alias string, certificate []byte) []byte {
	const trustedCertificate, certificateType, created = 2, "X.509", 0
	order := binary.BigEndian
	store = order.AppendUint32(store, trustedCertificate)
	store = append(order.AppendUint16(store, uint16(len(alias))), alias...)
	store = order.AppendUint64(store, created)
	store = append(order.AppendUint16(store, uint16(len(certificateType))), certificateType...)
	return append(order.AppendUint32(store, uint32(len(certificate))), certificate...)
}
