package authority

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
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

// IsJavaStore reports whether a cacerts file is in the JKS format. Newer JDKs come with PKCS #12, but read both.
func IsJavaStore(content []byte) bool {
	return len(content) >= javaEntriesAt+sha1.Size && bytes.HasPrefix(content, []byte(javaStoreHeader))
}

// JavaStore returns a cacerts file with the entries of base, if that is in the JKS format, and a bundle's certificates.
// It may overwrite base.
func JavaStore(base, bundle []byte) []byte {
	store := append([]byte(javaStoreHeader), 0, 0, 0, 0)
	if IsJavaStore(base) {
		store = base[:len(base)-sha1.Size]
	}
	count := binary.BigEndian.Uint32(store[len(javaStoreHeader):])
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			count++
			store = appendJavaEntry(store, "lockrun-"+strconv.Itoa(int(count)), block.Bytes)
		}
	}
	binary.BigEndian.PutUint32(store[len(javaStoreHeader):], count)
	digest := sha1.New()
	digest.Write([]byte(javaDigestSeed))
	digest.Write(store)
	return digest.Sum(store)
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
