//go:build linux && (amd64 || arm64)

package sandbox

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// This file reads and writes struct sockaddr in a caller's memory.

const familyBytes, maxAddressBytes = 2, 128

func (c caller) readAddress(at, sizeArg uint64) ([]byte, error) {
	size := int(int32(sizeArg))
	if size < familyBytes || size > maxAddressBytes {
		return nil, unix.EINVAL
	}
	address, err := c.read(at, size)
	if err != nil || len(address) < size {
		return nil, unix.EFAULT
	}
	return address, nil
}

func isUnixAddress(address []byte) bool { return binary.NativeEndian.Uint16(address) == unix.AF_UNIX }

func parseAddress(address []byte) (to netip.AddrPort, isIPv6 bool) {
	switch family := binary.NativeEndian.Uint16(address); {
	case family == unix.AF_INET && len(address) >= 8:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(address[4:])), binary.BigEndian.Uint16(address[2:])), false
	case family == unix.AF_INET6 && len(address) >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(address[8:])).Unmap(), binary.BigEndian.Uint16(address[2:])), true
	default:
		return netip.AddrPort{}, false
	}
}

// writeAddress does as the kernel does: it writes what fits, and then the whole size.
func (c caller) writeAddress(at, sizeAt uint64, family int, address netip.AddrPort) error {
	encoded := make([]byte, unix.SizeofSockaddrInet6)
	binary.NativeEndian.PutUint16(encoded, uint16(family))
	binary.BigEndian.PutUint16(encoded[2:], address.Port())
	if whole := address.Addr().As16(); family == unix.AF_INET6 {
		copy(encoded[8:], whole[:])
	} else {
		encoded = encoded[:unix.SizeofSockaddrInet4]
		copy(encoded[4:], whole[12:])
	}
	var room uint32
	if err := c.readValue(sizeAt, &room); err != nil {
		return err
	}
	return cmp.Or(c.write(at, encoded[:min(int(room), len(encoded))]),
		c.write(sizeAt, binary.NativeEndian.AppendUint32(nil, uint32(len(encoded)))))
}
