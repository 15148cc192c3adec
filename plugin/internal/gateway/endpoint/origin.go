package endpoint

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"
)

// Origin is a web server. Its Host is a name or an address.
type Origin struct {
	Endpoint
	IsTLS bool
}

// PortOf returns a URL's port, or the one that its scheme implies.
func PortOf(u *url.URL) string {
	return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
}

// ParseOrigin reads "https://host" or "http://host:port". Its error completes "The origin ...".
func ParseOrigin(text string) (Origin, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "https" && u.Scheme != "http":
		return Origin{}, errors.New("does not start with https:// or http://")
	case u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "":
		return Origin{}, errors.New("has more than a host and a port")
	case u.Hostname() == "" || strings.Contains(u.Host, "*"):
		return Origin{}, errors.New("does not name one host")
	}
	parsed, err := Parse(net.JoinHostPort(u.Hostname(), PortOf(u)))
	return Origin{parsed, u.Scheme == "https"}, err
}

// Is reports whether both are the same server, whatever their bounds.
func (o Origin) Is(other Origin) bool {
	return o.Host == other.Host && o.Port == other.Port && o.IsTLS == other.IsTLS
}

// URL leaves out the port that the scheme implies.
func (o Origin) URL() *url.URL {
	if o.IsTLS {
		return &url.URL{Scheme: "https", Host: strings.TrimSuffix(o.Endpoint.String(), ":443")}
	}
	return &url.URL{Scheme: "http", Host: strings.TrimSuffix(o.Endpoint.String(), ":80")}
}

func (o Origin) String() string { return o.URL().String() }
