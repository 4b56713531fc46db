package broker

import "testing"

func FuzzSockaddr(f *testing.F) {
	f.Add([]byte{2, 0, 0, 80, 127, 0, 0, 1, 15: 0})
	f.Add([]byte{10, 0, 0, 80, 23: 1})
	f.Fuzz(func(t *testing.T, address []byte) {
		if to, isIP := ParseSockaddr(address); to.IsValid() != isIP || isIP && to.Port() != uint16(address[2])<<8|uint16(address[3]) {
			t.Errorf("got %v, %v", to, isIP)
		}
	})
}
