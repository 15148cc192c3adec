package mask

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestLooksSecret(t *testing.T) {
	for want, variables := range map[bool]string{
		true: `DB_PASS=warehouse MYSQL_PWD=hunter22 SSH_PASSPHRASE=letmein GITHUB_PAT=abcdefg APP_CREDENTIALS=user:pass PGPASSWORD=postgres
			clientSecret=abcdefg API_KEY=banana AWS_SECRET_ACCESS_KEY=/k8Zx/Qw3RTy7UioPas9DFgh STRIPE_KEY=sk_4eC39HqLyjW SERVICE_KEY=made-up-value
			SECRET_KEY_BASE=4f0c9a7be1 DB_PASSWORD_PROD=Pw9-made-up API_TOKEN2=abcdefg SSH_KEY=AAAAC3Nz/aC1lZDI1NTE5 npm_config__authToken=abcdefg`,
		false: `MONKEY=banana TURKEY=roast4dinner SORT_KEY=created_at PARTITION_KEY=202412 PRIMARY_KEY=customerId CACHE_KEY=order-id DATE_KEY=2030-01-31
			S3_KEY=exports/2030/orders.csv SSH_KEY=/home/etl/.ssh/id_ed25519 PRIVATE_KEY=/etc/ssl/site.pem GOOGLE_APPLICATION_CREDENTIALS=/etc/sa.json
			PWD=/srv/Jobs OLDPWD=/srv/jobs PATH=/usr/bin BYPASS=enabled COMPASS=north7west TOKEN_URL=https://example.test/t0ken PASSWORD_FILE=/run/pw
			MAX_TOKENS=100000 PASS_THROUGH=enabled SSH_AUTH_SOCK=/tmp/ssh-Xy12/agent.1 AWS_ACCESS_KEY_ID=MADEUP7EXAMPLE GIT_AUTHOR_NAME=somebody7`,
	} {
		for variable := range strings.FieldsSeq(variables) {
			if name, value, _ := strings.Cut(variable, "="); LooksSecret(name, value) != want {
				t.Errorf("LooksSecret(%s) is %v", variable, !want)
			}
		}
	}
}

func TestSecretsInsideAValue(t *testing.T) {
	for value, want := range map[string]string{
		"postgres://etl:made-up%40pw@db:5432/x":                                                                    "postgres://etl:***@db:5432/x",
		"etl:made-up-pw@tcp(db:3306)/x":                                                                            "etl:***@tcp(db:3306)/x",
		"https://db/x?user=etl&password=made-up-pw&ssl=require":                                                    "https://db/x?user=etl&password=***&ssl=require",
		"host=db password=made&up-pw dbname=orders":                                                                "host=db password=*** dbname=orders",
		"host=db password = 'made up pw' dbname=orders":                                                            "host=db password = '***' dbname=orders",
		"Server=db;User Id=etl;Password=made up pw;Encrypt=yes":                                                    "Server=db;User Id=etl;Password=***;Encrypt=yes",
		"DRIVER={SQL};UID=etl;PWD={made;up-pw}":                                                                    "DRIVER={SQL};UID=etl;PWD={***}",
		"AccountName=orders;AccountKey=bWFkZS11cA==;Suffix=net":                                                    "AccountName=orders;AccountKey=***;Suffix=net",
		"-Xmx1g -Dspring.datasource.password=made-up-pw":                                                           "-Xmx1g -Dspring.datasource.password=***",
		"sort_key=created_at bypass=enabled":                                                                       "sort_key=created_at bypass=enabled",
		`{"type":"service_account","token_uri":"https://example.test/t0ken","web":{"client_secret":"made-up-pw"}}`: `{"type":"service_account","token_uri":"https://example.test/t0ken","web":{"client_secret":"***"}}`,
	} {
		if got := New().WithGuesses(maps.All(map[string]string{"SETTING": value})).Text(value); got != want {
			t.Errorf("%s became %s", value, got)
		}
	}
}

func TestFieldsOfADeclaredSecretAreDeclaredAndItsPasswordIsAGuess(t *testing.T) {
	m := New(`{"type":"service_account","private_key":"made-up-Key"}`, "postgres://etl:warehouse@db")
	const text = "service_account made-up-Key warehouse"
	if all, declared := m.Text(text), m.Declared().
		Text(text); all != "service_account *** ***" ||
		declared != "service_account *** warehouse" {
		t.Errorf("got %q, and without guesses %q", all, declared)
	}
}

func TestEveryWordOfASecretHoldsAStem(t *testing.T) {
	for _, word := range slices.Concat(secretEndings, secretWords, pathWords, weakWords) {
		if !slices.ContainsFunc(stems, func(stem string) bool { return strings.Contains(word, stem) }) {
			t.Errorf("%s would never be looked at", word)
		}
	}
}
