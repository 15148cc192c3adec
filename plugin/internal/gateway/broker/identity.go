package broker

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
)

// Identity is a certificate for a run's origins, and its key, as DER.
type Identity struct{ Certificate, Key []byte }

// NewIdentity also returns the authority that the command is to trust, as PEM. That has signed nothing else, and its own
// key is gone when this returns.
func NewIdentity(origins []endpoint.Origin) (identity Identity, authority []byte, err error) {
	rootKey, rootErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err = errors.Join(rootErr, err); err != nil {
		return Identity{}, nil, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sandbox of one run " + rand.Text()[:8]}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, SubjectKeyId: []byte(rand.Text()[:20]),
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sandbox gateway"}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, origin := range origins {
		if address := net.ParseIP(origin.Host); address != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, address)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, origin.Host)
		}
	}
	signed, rootErr := x509.CreateCertificate(rand.Reader, root, root, rootKey.Public(), rootKey)
	certificate, leafErr := x509.CreateCertificate(rand.Reader, leaf, root, key.Public(), rootKey)
	encodedKey, err := x509.MarshalECPrivateKey(key)
	return Identity{certificate, encodedKey}, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), errors.Join(rootErr, leafErr, err)
}

func (i Identity) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	key, err := x509.ParseECPrivateKey(i.Key)
	return &tls.Certificate{Certificate: [][]byte{i.Certificate}, PrivateKey: key}, err
}
