#include "tests/unit/policy/support.h"

#define ANY "{'http':'*','path':'/**'}"
#define ACTION(members) "{'origin':'https://h.test'," members "}"
#define GIT(method, path, members)                                                                 \
    ACTION("'type':'git','method':'" method "','path':'" path "'," members)
#define LFS(op)                                                                                    \
    GIT("POST", "/a/b.git/info/lfs/objects/batch", "'lfs':true,'repo':'a/b','op':'" op "'")
#define HTTP(method, path) ACTION("'type':'http','method':'" method "','path':'" path "'")
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void check(const char *members, const char *params, const char *const *allowed,
                  const char *const *refused)
{
    AUTO(scope) *scope = scope_of(members, params);

    for (; *allowed; allowed++)
        if (!decide(scope, *allowed).allowed)
            fail_msg("%s", decide(scope, *allowed).refusal.message);
    for (; *refused; refused++)
        if (decide(scope, *refused).allowed)
            fail_msg("%s is allowed", *refused);
}

static void git_rules_judge_each_ref(void **state)
{
    (void)state;
    check("'allow':[{'git':'fetch','repo':'Acme/*.git'},"
          "{'git':'push','repo':'acme/app','refs':'refs/heads/agent/**'},"
          "{'git':'push','repo':'acme/app','refs':['refs/tags/v*'],'delete':true}]",
          "",
          WORDS("fetch acme/lib", "fetch ACME/App.git", "push acme/app", "push acme/app agent/a/b",
                "push acme/app agent/x refs/tags/v1", "push acme/app :refs/tags/v1",
                "GET https://h.test/acme/app.git/info/refs?service=git-receive-pack",
                "POST /acme/lib/git-upload-pack"),
          WORDS("fetch other/app", "fetch acme/a/b", "fetch https://i.test/acme/app",
                "fetch acme/app.git.git", "fetch acme/.git", "fetch acme/..", "push acme/lib",
                "push acme/app main", "push acme/app agent/x main", "push acme/app :agent/x",
                "push acme/app Agent/x", "push acme/app agent/../main", "push acme/app agent//x",
                "push acme/app agent/x.lock", "push acme/app refs/notes/commits",
                GIT("POST", "/other/app/git-upload-pack", "'op':'fetch','repo':'acme/app'"),
                GIT("POST", "/acme/lib/git-receive-pack", "'op':'fetch','repo':'acme/lib'")));
    check("'allow':[{'git':'fetch','repo':'a/b'}]", "", WORDS(LFS("fetch")), WORDS(LFS("push")));
}

static void git_denies_leave_discovery_open(void **state)
{
    (void)state;
    check("'allow':[{'git':'fetch','repo':'**'},{'git':'push','repo':'**','refs':'**','delete':"
          "true}],"
          "'deny':[{'git':'push','repo':'a/b','refs':'refs/heads/main'},"
          "{'git':'push','repo':'**','refs':'refs/tags/**','delete':true},"
          "{'git':'push','repo':'a/frozen'},{'git':'fetch','repo':'a/"
          "secret'},{'http':'POST','path':'/**'}]",
          "", WORDS("push a/b", LFS("push"), "push a/b x :y refs/tags/v1", "fetch a/frozen"),
          WORDS("push a/b x main", "push A/B.git MAIN", "push a/b :refs/tags/v1", "push a/frozen",
                "fetch a/Secret.GIT", "fetch a/secret/.git", "fetch a//secret",
                "fetch a/%73ecret"));
    check("'allow':[{'git':'push','repo':'**','refs':'**'}],"
          "'deny':[{'git':'push','repo':'a/b','refs':'refs/**'}]",
          "", WORDS("push a/b"), WORDS(LFS("push")));
}

static void no_spelling_escapes_a_deny(void **state)
{
    (void)state;
    check("'allow':[" ANY
          "],'deny':[{'http':'GET','path':'/Admin/keys'},{'http':'*','path':'/@acme/private'},"
          "{'http':'*','path':'/api/v4/projects/*/variables/**'},{'http':'*','path':'/api/v4/"
          "projects/a%2Fb'}]",
          "",
          WORDS("GET /admin/keys2", "POST /admin/keys", "GET /@acme%2fpublic", "GET /",
                "GET /api/v4/projects/a%2Fc/issues", "GET /100%25"),
          WORDS("GET /admin/keys", "HEAD /ADMIN/KEYS", "GET /admin/keys/", "GET /%61dmin/k%65ys",
                "GET /admin//keys", "GET /x/../admin/keys", "GET /./admin/keys",
                "GET /admin%2Fkeys", "GET /admin/keys;x", "GET /admin/keys%00", "GET /admin\\keys",
                "GET /admin.git/keys", "GET /x/%2e%2e/admin/keys", "GET /%2561dmin/keys",
                "GET /admin/keys#", "GET /a%zz", "GET /x/%c0%ae", "POST /admin/keys?_method=GET",
                "TRACE /", "GET /@acme%2Fprivate", "GET /%40acme%2fprivate", "GET /@a%2fb%2fc",
                "GET /@a%2f..", "GET /api/v4/projects/x%2Fy/variables",
                "GET /api/v4/projects/A%2fB", "GET /api/v4/projects/x%2Fy/variables.json"));
    check("'allow':[" ANY ",{'graphql':'query','path':'/api/graphql','fields':'a'}]", "",
          WORDS("GET /api/graphql/schema.json"),
          WORDS(HTTP("POST", "/api/graphql.json"), HTTP("POST", "/api/graphql.x")));
}

static void files_of_a_forge_are_judged_as_it_reads_them(void **state)
{
    (void)state;
    check("'params':{'p':{'match':'**'}},"
          "'allow':[{'http':'GET','path':'/api/v4/projects/1/repository/files/${p}/raw'},"
          "{'http':'GET','path':'/repos/a/b/contents/*'},"
          "{'http':'GET','path':'/repos/a/b/contents/docs/**'}]",
          "p=lib/a.rb",
          WORDS("GET /api/v4/projects/1/repository/files/lib%2Fa%2Erb/raw",
                "GET /api/v4/projects/1/repository/files/lib%2fa.rb/raw",
                "GET /repos/a/b/contents/docs%2Fx%2Fy"),
          WORDS("GET /api/v4/projects/1/repository/files/lib%2Fa.rb%2Fraw",
                "GET /repos/a/b/contents/src%2Fx", "GET /repos/a/b/contents/docs%2F..%2Fx",
                "GET /repos/a/b/contents/docs%2F%2E%2E%2Fx"));
}

#define OPEN "'path_chars':['%2F',';','%25']"

static void path_chars_open_only_what_they_list(void **state)
{
    (void)state;
    check("'params':{'p':{'match':'**'}},'allow':["
          "{'http':'GET','path':'/s/*','path_chars':'%2F'},"
          "{'http':'GET','path':'/m/*.txt','path_chars':';'},"
          "{'http':'GET','path':'/j/*','path_chars':['%25']},"
          "{'http':'GET','path':'/o/${p:%2F}/${p}','path_chars':['%2f']},"
          "{'http':'GET','path':'/api/v4/projects/*','path_chars':[]},{'http':'GET','path':'/old/"
          "**'}]",
          "p=a/b",
          WORDS("GET /s/a%2fb%2Ec", "GET /s/dir%2F", "GET /m/a.txt;v=1.txt", "GET /j/a%252Fb",
                "GET /o/a%2Fb/a/b", "GET /api/v4/projects/7", "GET /old/@a%2Fb"),
          WORDS("GET /s/a;b", "GET /s/a%252Fb", "GET /s%2Fa", "GET /s/a/b", "GET /m/a.key;.txt",
                "GET /m/a%2Fb.txt", "GET /j/a%2Fb", "GET /o/a/b/a/b", "GET /o/a%2Fb/a%2Fb",
                "GET /api/v4/projects/a%2Fb", "GET /old/a%2Fb", "GET /old/a;b", "GET /old/a%2Eb",
                "GET /old/@a%2f", "GET /old/@a%2f%2fb", "GET /old/%25%36%31",
                "GET /old/api/v4/projects/a%2F"));
    check("'allow':[{'http':'*','path':'/**'," OPEN "}]", "",
          WORDS("GET /a..%2F..b;..", "GET /a%25252Fb"),
          WORDS("GET /a/..;x", "GET /a/.%3Bx/b", "GET /a%2F..", "GET /a%2F%2e%2E%2Fb",
                "GET /a/%252e%252e", "GET /a%252F..%253Bx", "GET /a/%25252e", "GET /a/%25%32%65",
                "GET /a;x%2F..", "GET /a/;x", "GET /a/%2F", "GET /a%255Cb", "GET /a%2500",
                "GET /a%2525252Fb", "GET /a//b"));
}

static void no_opened_spelling_escapes_a_deny_or_a_claim(void **state)
{
    (void)state;
    check("'allow':[{'http':'*','path':'/**'," OPEN
          "},{'graphql':'query','path':'/graphql','fields':'a'},"
          "{'s3':'read','bucket':'data'}],"
          "'deny':[{'http':'*','path':'/admin/keys'},{'http':'*','path':'/p/*/files/secret/**'},"
          "{'http':'*','path':'/o/a%2Fb'," OPEN "},{'http':'*','path':'/m;v=1'," OPEN
          "},{'http':'*','path':'/n/7/x'}]",
          "",
          WORDS("GET /admin%2Fother", "GET /admin;keys", "GET /p/a%2Fb/files/open%2Fx", "GET /m",
                "GET /o/a%2Fc"),
          WORDS("GET /admin%2Fkeys", "GET /admin%252fkeys", "GET /admin%25252Fkeys",
                "GET /admin;x/keys", "GET /admin/keys%3Bx", "GET /admin/keys%253Bx",
                "GET /admin;x%2Fkeys", "GET /admin;x%2Fy/keys", "GET /admin/keys;x/y",
                "GET /%2561dmin/KEYS", "GET /admin%2F%2Fkeys%2F", "GET /admin%2Egit%2Fkeys",
                "GET /admin;a%252Fb%2Fkeys%253Bc", "GET /p/a%2Fb/files/secret%2Fx",
                "GET /p/a%252Fb/files;x/secret", "GET /o/a/b", "GET /o%2Fa%252Fb", "GET /m;w=2;v=1",
                "GET /n%2F07%2Fx", "MOVE /x /admin%2Fkeys",
                HTTP("POST", "/a/b.git/git-receive-pack;x"),
                HTTP("POST", "/a/b.git%252Fgit-receive-pack"), HTTP("GET", "/a%2Fb%2FHEAD"),
                HTTP("POST", "/graphql;x"), HTTP("PUT", "/data;x/key"),
                HTTP("PUT", "/%2564ata/key")));

    AUTO(scope) *scope = scope_of("'allow':[{'http':'*','path':'/**'," OPEN
                                  "},{'http':'*','path':'/pay/now','approval':'use'}]",
                                  "");
    for (const char *const *at = WORDS("POST /pay%2Fnow", "POST /pay;x/now", "POST /pay%252Fnow");
         *at; at++)
        assert_int_equal(decide(scope, *at).approval, APPROVAL_USE);
}

static void options_and_acls_widen_an_allow_and_narrow_a_deny(void **state)
{
    (void)state;
    check("'allow':[{'git':'push','repo':'a/b','refs':'refs/heads/x','options':['ci.*']},"
          "{'git':'push','repo':'a/b','refs':'refs/heads/y'}],"
          "'deny':[{'git':'push','repo':'a/b','options':['ci.skip','ci.variable=*']}]",
          "", WORDS("push a/b", "push a/b x y", "push a/b x -o ci.input=a"),
          WORDS("push a/b y -o ci.input=a", "push a/b x y -o ci.input=a", "push a/b x -o mr.create",
                "push a/b x -o ci.SKIP", "push a/b x -o ci.skip=1", "push a/b x -o ci.variable"));
    check("'allow':[{'s3':'write','bucket':'b','prefix':'www/"
          "','acl':true},{'s3':'write','bucket':'b'}],"
          "'deny':[{'s3':'write','bucket':'b','acl':'public-read-write'},{'s3':'write','bucket':'b'"
          ",'prefix':'www/x/'}]",
          "", WORDS("write s3://b/a", "write s3://b/www/a", "write --acl public-read s3://b/www/a"),
          WORDS("write --acl public-read s3://b/a", "write --acl public-read-write s3://b/www/a",
                "write --acl Public-Read s3://b/www/a", "write --acl public-read s3://b/www/x/a"));

    /* What a milder rule opens does not get round the approval of a rule that lacks it. */
    AUTO(scope) *scope = scope_of(
        "'allow':[{'git':'push','repo':'a/b','refs':'**','options':'ci.skip'},"
        "{'git':'push','repo':'a/b','refs':'refs/heads/main','delete':true,'approval':'use'},"
        "{'s3':'write','bucket':'b','acl':true},{'s3':'write','bucket':'b','prefix':'p/"
        "','approval':'use'},"
        "{'http':'GET','path':'/**'," OPEN
        "},{'http':'GET','path':'/s/a-b','python_names':true,'approval':'use'}]",
        "");
    for (const char *const *at = WORDS("push a/b main -o ci.skip",
                                       "write --acl public-read s3://b/p/a", "GET /s%2Fa_b");
         *at; at++)
        assert_int_equal(decide(scope, *at).approval, APPROVAL_USE);
}

static void http_rules_never_open_other_protocols(void **state)
{
    (void)state;
    check("'allow':[" ANY
          ",{'graphql':'query','path':'/graphql','fields':'a'},{'s3':'read','bucket':'data'}]",
          "",
          WORDS("GET /repos/a/b/commits/HEAD", "GET /v1/objects/ab/cd", "GET /graphql/schema",
                "GET /database"),
          WORDS("GET /a/b.git/info/refs", "GET /a/b/INFO/refs/", "PUT /a/b/git-receive-pack",
                "POST /a/b/git-upload-archive", "GET /a/b/HEAD", "GET /x/y/z/b.git/HEAD",
                "GET /a/b/objects/info/packs", "GET /a/b/objects/pack/pack-1.pack",
                "GET /a/objects/objects/ab/11111111111111111111111111111111111111",
                HTTP("POST", "/a/b.git/info/lfs/objects/batch"), HTTP("POST", "/GraphQL/"),
                HTTP("GET", "/graphql"), HTTP("PUT", "/data/key")));
}

static void http_rules_read_methods_queries_and_upgrades(void **state)
{
    (void)state;
    check("'params':{'p':{'match':'**'}},'allow':[{'http':['GET','PUT'],'path':'/f/${p}/*'},"
          "{'http':'GET','path':'/ws','websocket':true},{'http':'GET','path':'/api/v4/projects/"
          "${p}'},"
          "{'http':'GET','path':'/q','query':{'in':'${p}','page':'*'}},{'http':'GET','path':'/"
          "n','query':{}}],"
          "'deny':[{'http':'GET','path':'/f/**','query':{'sudo':'*'}}]",
          "p=a b/\u00E9",
          WORDS("GET /f/a%20b/%C3%A9/x?any=1", "PUT /f/a%20b/%c3%a9/*", "websocket /ws", "GET /ws",
                "GET /api/v4/projects/a%20b%2F%C3%A9", "GET /q?in=a+b%2F%C3%A9&&page=2",
                "GET /q?%69n=a%20b/%C3%A9", "GET /n"),
          WORDS("POST /f/a%20b/%C3%A9/x", "GET /f/a%20b/%C3%A9/", "websocket /f/a%20b/%C3%A9/x",
                "GET /f/a%20b/%C3%A9/x?SUDO", "GET /f/a%20b/%C3%A9/x?a=1;sudo=1", "GET /q",
                "GET /n?a", "GET /api/v4/projects/a%20b/%C3%A9", "GET /q?in=a+b/%C3%A9&in=other",
                "GET /q?in=a+b/%C3%A9&x=1", "GET /q?in=a+b/%C3%A9%00x",
                "GET /q?in=a+b/%C3%A9&page=1;in=other"));
}

static void graphql_words_find_their_endpoint(void **state)
{
    (void)state;
    check("'allow':[{'graphql':'query','path':'/a','fields':'x'},"
          "{'graphql':'query','path':'/b','fields':'y'},"
          "{'graphql':'query','origin':'https://other.test','path':'/a','fields':'z'}]",
          "", WORDS("query x", "query y", "query z", "query /b y", "query https://other.test/a z"),
          WORDS("query w", "query x y", "query /a y", "query https://other.test/a x"));
}

static void graphql_rules_judge_each_field(void **state)
{
    (void)state;
    check("'allow':[{'graphql':'query','path':'/g','fields':'*'},{'graphql':'mutation','path':'/"
          "g','fields':['add*','close']}],"
          "'deny':[{'graphql':'mutation','path':'/g','fields':'addAdmin'}]",
          "", WORDS("query a b", "mutation addNote close __typename"),
          WORDS("mutation merge", "mutation addNote merge", "mutation addadmin",
                ACTION("'type':'graphql','method':'POST','path':'/"
                       "g','operations':[{'op':'subscription','fields':['a']}]"),
                ACTION("'type':'graphql','method':'POST','path':'/"
                       "g','query':'query=x','operations':[{'op':'query','fields':['a']}]")));
}

#define S3(origin, objects)                                                                        \
    "{'type':'s3','origin':'" origin "','method':'PUT','path':'/a//../b','objects':[" objects "]}"
#define OBJECT(op, key) "{'op':'" op "','bucket':'data','key':'" key "'}"

static void aws_rules_judge_each_object(void **state)
{
    (void)state;
    check("'allow':[{'s3':['read','list'],'bucket':'data','prefix':'in/"
          "'},{'s3':'write','bucket':'data','prefix':'out/'}],"
          "'deny':[{'s3':['read','list'],'bucket':'data','prefix':'in/a/secret/'}]",
          "",
          WORDS("read s3://data/in/a b+%.csv", "list s3://data/in/b",
                S3("https://data.h.test", OBJECT("read", "in/x") "," OBJECT("write", "out/x"))),
          WORDS("read s3://data/input", "read s3://other/in/x", "write s3://data/in/x",
                "list s3://data/", "list s3://data/in/a", "read s3://data/in/a/secret/x",
                S3("https://other.h.test", OBJECT("read", "in/x")),
                S3("https://h.test", OBJECT("read", "keys") "," OBJECT("write", "out/x"))));
    check(
        "'allow':[{'aws':'sqs','actions':['Get*','sqs:SendMessage'],'resources':'arn:aws:sqs:*'}],"
        "'deny':[{'aws':'sqs','actions':'GetSecret','resources':'*'},{'aws':'sqs','actions':'"
        "SendMessage','resources':'arn:x'}]",
        "",
        WORDS("aws sqs:GetQueueUrl", "aws sqs:sendmessage",
              ACTION("'type':'aws','method':'GET','path':'/','service':'sqs'")),
        WORDS("aws sqs:DeleteQueue", "aws iam:GetUser", "aws sqs:GetSecret", HTTP("GET", "/")));
}

static struct decision decide_among(struct scope **scopes, size_t count, ptrdiff_t only,
                                    const char *words)
{
    AUTO(checked_action) *action = NULL;
    struct err err;

    assert_true(request_parse(words, (const struct scope **)scopes, count, &action, &err));
    return policy_decide((const struct scope **)scopes, count, only, action);
}

static void grants_combine_in_order(void **state)
{
    AUTO(scope) *first =
        scope_of("'allow':[{'http':'GET','path':'/a/**'},{'aws':'sqs','origin':'https://"
                 "q.test','actions':'*','resources':'*'}]",
                 "");
    AUTO(scope) *second = scope_of(
        "'approval':'grant','allow':[{'http':'GET','path':'/"
        "b','approval':'none'},{'http':'GET','path':'/a/x','approval':'use'},"
        "{'http':'GET','path':'/c','origin':'https://*.w.test'}],'deny':[{'http':'GET','path':'/a/"
        "no'},{'aws':'sqs','origin':'https://q.test','actions':'Purge','resources':'arn:x'}]",
        "");
    struct scope *both[] = {first, second};
    struct decision verdict = decide_among(both, 2, ANY_SCOPE, "GET /a/x");

    (void)state;
    assert_true(verdict.allowed && verdict.scope == 0 && verdict.may_reach_private);
    assert_int_equal(verdict.approval, APPROVAL_USE);
    assert_int_equal(decide_among(both, 2, ANY_SCOPE, "GET /b").approval, APPROVAL_NONE);
    verdict = decide_among(both, 2, ANY_SCOPE, "GET https://x.w.test/c");
    assert_true(verdict.allowed && !verdict.may_reach_private &&
                verdict.approval == APPROVAL_GRANT);
    verdict = decide_among(both, 2, 0, "GET /a/no");
    assert_true(!verdict.allowed && verdict.scope == 1);
    assert_string_equal(verdict.rule, "deny[0]");
    verdict = decide_among(both, 2, 0, "GET /b");
    assert_false(verdict.allowed);
    assert_contains(verdict.refusal.hint, "the grant t allows it");
    assert_false(decide_among(both, 2, ANY_SCOPE, "aws sqs:Purge").allowed);
    assert_false(decide_among(both, 2, 5, "GET /b").allowed);
}

static void a_push_asks_once_and_only_for_its_refs(void **state)
{
    AUTO(scope) *scope =
        scope_of("'allow':[{'git':'push','repo':'a/b','refs':'refs/heads/main','approval':'use'},"
                 "{'git':'push','repo':'a/b','refs':'refs/heads/x'}]",
                 "");
    AUTO(scope) *strict =
        scope_of("'approval':'use','allow':[{'git':'push','repo':'a/b','refs':'**'}]", "");

    (void)state;
    assert_int_equal(decide(scope, "push a/b").approval, APPROVAL_NONE);
    assert_int_equal(decide(scope, LFS("push")).approval, APPROVAL_NONE);
    assert_int_equal(decide(scope, "push a/b x").approval, APPROVAL_NONE);
    assert_int_equal(decide(scope, "push a/b x main").approval, APPROVAL_USE);
    assert_int_equal(decide(strict, "push a/b").approval, APPROVAL_NONE);
    assert_int_equal(decide(strict, LFS("push")).approval, APPROVAL_USE);
}

static void no_spelling_escapes_an_approval(void **state)
{
    AUTO(scope) *scope = scope_of(
        "'allow':[" ANY
        ",{'http':'GET','path':'/keys','query':{'in':'prod','page':'*'},'approval':'use'}]",
        "");

    (void)state;
    assert_int_equal(decide(scope, "GET /keys?in=test").approval, APPROVAL_NONE);
    assert_int_equal(decide(scope, "GET /keys?in=prod").approval, APPROVAL_USE);
    assert_int_equal(decide(scope, "GET /Keys/?in=PROD&more=1").approval, APPROVAL_USE);
}

static void refusals_name_the_nearest_rule(void **state)
{
    AUTO(scope) *scope =
        scope_of("'allow':[{'http':'GET','path':'/users/*'},{'git':'fetch','repo':'a/b'},"
                 "{'git':'push','repo':'a/b','refs':'refs/heads/agent/**'},{'http':'GET','path':'/"
                 "things/*'}]",
                 "");
    struct decision verdict = decide(scope, "push a/b agent/x main");

    (void)state;
    assert_int_equal(verdict.refusal.code, ERR_OUT_OF_SCOPE);
    assert_string_equal(verdict.refusal.message,
                        "push refs/heads/main to a/b is not allowed; "
                        "nearest is allow[2] of t: push refs/heads/agent/** to a/b");
    assert_contains(verdict.refusal.hint, "chit-shim grants");
    verdict = decide(scope, "DELETE /things/1?key=hunter2");
    assert_string_equal(verdict.rule, "allow[3]");
    assert_null(strstr(verdict.refusal.message, "hunter2"));
    assert_contains(decide(scope, "GET https://i.test/users/1").refusal.message,
                    "on https://i.test is not allowed; nearest is allow[0] of t: GET /users/* on "
                    "https://h.test");
}

static void followed_urls_need_a_host_and_no_deny(void **state)
{
    static const struct {
        const char *request;
        bool allowed;
    } rows[] = {
        {"GET https://x.cdn.test/a%2Fb;c", true},  {"GET https://cdn.test/a", false},
        {"GET https://y.cdn.test/open", true},     {"GET https://y.cdn.test/No", false},
        {"GET https://y.cdn.test/x/../no", false},
    };
    AUTO(scope) *owned =
        scope_of("'follow':'*.cdn.test','allow':[" ANY
                 "],'deny':[{'http':'GET','origin':'https://y.cdn.test','path':'/no'}]",
                 "");
    const struct scope *scope = owned;
    struct err err;

    (void)state;
    assert_true(scope_names_origin(scope, "https://h.test"));
    assert_false(scope_names_origin(scope, "https://y.cdn.test"));
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(checked_action) *action = NULL;

        assert_true(request_parse(rows[i].request, &scope, 1, &action, &err));
        struct decision verdict = policy_decide_followed(&scope, 1, 0, action);
        assert_int_equal(verdict.allowed, rows[i].allowed);
        assert_false(verdict.may_reach_private);
        assert_false(policy_decide(&scope, 1, ANY_SCOPE, action).allowed);
    }
}

static void malformed_actions_are_errors(void **state)
{
    static const char *const rows[] = {
        "[]",
        ACTION("'type':'ftp','method':'GET','path':'/'"),
        HTTP("get", "/"),
        HTTP("GET", "x"),
        HTTP("GET", "/?a"),
        "{'type':'http','origin':'https://H.test','method':'GET','path':'/'}",
        "{'type':'http','origin':'https://*.h.test','method':'GET','path':'/'}",
        ACTION("'type':'http','method':'MOVE','path':'/','destination':1"),
        ACTION("'type':'http','method':'GET','path':'/','destination':'/a'"),
        ACTION("'type':'http','path':'/'"),
        GIT("GET", "/", "'op':'push','repo':'a','lfs':true,'operation':'steal'"),
        GIT("GET", "/", "'op':'pull','repo':'a'"),
        GIT("GET", "/", "'op':'push','repo':'a','refs':{}"),
        GIT("GET", "/",
            "'op':'push','repo':'a','refs':[{'ref':'refs/a','old':'1','new':'" OLD_ID "'}]"),
        ACTION("'type':'graphql','method':'POST','path':'/','operations':[]"),
        ACTION("'type':'graphql','method':'POST','path':'/"
               "','operations':[{'op':'query','fields':[1]}]"),
        S3("https://h.test", ""),
        S3("https://h.test", OBJECT("own", "k")),
        ACTION("'type':'aws','method':'GET','path':'/'"),
    };
    struct checked_action *action = NULL;
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *value = json_of("%s", rows[i]);

        if (action_of(value, &action, &err) || err.code != ERR_MALFORMED)
            fail_msg("%s", rows[i]);
    }
}

static void records_hold_no_query_value(void **state)
{
    json_auto_t *value = json_of(
        ACTION("'type':'http','method':'GET','path':'/a','query':'k=secret&k=2&%%6A','x':1"));
    json_auto_t *expected =
        json_of("{'type':'http','method':'GET','path':'/a','query_keys':['k','j']}");
    AUTO(checked_action) *action = NULL;
    struct err err;

    (void)state;
    assert_true(action_of(value, &action, &err));
    json_auto_t *record = record_of("use", action);
    assert_true(json_equal(json_object_get(record, "action"), expected));
}

/* Records are hashed, so the order of their members is part of the format. */
static void a_recorded_action_reads_back_to_the_same_bytes(void **state)
{
    static const char *const rows[] = {
        "{'type':'http','method':'MOVE','path':'/a','upgrade':true,'destination':'/b'}",
        "{'type':'git','method':'POST','path':'/a/git-receive-pack','op':'push','repo':'a','refs':["
        "{'ref':'refs/heads/x','old':'" OLD_ID "','new':'" OLD_ID "'},"
        "{'ref':'refs/heads/y','old':'" OLD_ID
        "','new':'0000000000000000000000000000000000000000','old_claimed':true}]}",
        "{'type':'git','method':'POST','path':'/a/info/lfs/"
        "locks','op':'push','repo':'a','lfs':true,'operation':'lock'}",
        "{'type':'graphql','method':'POST','path':'/"
        "g','operations':[{'op':'query','fields':['a','b']},{'op':'query','fields':['a']}]}",
        "{'type':'s3','method':'GET','path':'/b/"
        "','operation':'ListObjects','objects':[{'op':'list','bucket':'b','key':''}]}",
        "{'type':'aws','method':'POST','path':'/','operation':'A','service':'sqs','region':'r'}",
        "{'type':'aws','method':'POST','path':'/"
        "','service':'sqs','region':'','claimed_operation':'A'}",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *record = json_of("{'origin':'https://h.test','action':%s}", rows[i]);
        AUTO(checked_action) *action = NULL;
        AUTO(buf) expected = {0};
        AUTO(buf) written = {0};
        struct err err;

        assert_true(action_read_record(record, &action, &err));
        json_put_value(&expected, NULL, json_object_get(record, "action"));
        action_put(&written, NULL, action);
        assert_string_equal(written.data, expected.data);
    }
}

static void a_field_that_the_type_does_not_use_is_refused(void **state)
{
    static const struct action_part ref = {.name = "refs/heads/x"},
                                    key = {"read", "k", "b", OLD_ID};
    static const struct action rows[] = {
        {"http", .subject = "a/b"},
        {"http", .region = "r"},
        {"http", .extension = true},
        {"http", .parts = &ref, .part_count = 1},
        {"aws", .subject = "sqs", .http.upgrade = true},
        {"git", .op = "fetch", .subject = "a", .http.destination = "/b"},
        {"s3", .parts = &key, .part_count = 1},
    };
    struct checked_action *checked = NULL;
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct action action = rows[i];

        action.origin = "https://h.test";
        action.http.method = "GET";
        action.http.path = "/";
        assert_false(action_check(&action, &checked, &err));
        assert_contains(err.message, "its type does not use");
    }
}

static void a_secret_follows_its_service_to_a_buckets_host(void **state)
{
    const struct secret_facts secret = {"s", "aws", (const char *[]){"https://h.test"}, 1};
    static const struct {
        const char *action;
        bool fits;
    } rows[] = {
        {S3("https://data.h.test", OBJECT("read", "k")), true},
        {S3("https://other.h.test", OBJECT("read", "k")), false},
        {"{'type':'http','origin':'https://data.h.test','method':'GET','path':'/'}", false},
        {HTTP("GET", "/"), true},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *value = json_of("%s", rows[i].action);
        AUTO(checked_action) *action = NULL;
        struct err err;

        assert_true(action_of(value, &action, &err));
        assert_int_equal(action_fits_secret(action, &secret), rows[i].fits);
    }
}

static void too_many_objects_are_refused(void **state)
{
    json_auto_t *value = json_of(S3("https://h.test", OBJECT("read", "k")));
    json_t *objects = json_object_get(value, "objects");
    AUTO(checked_action) *action = NULL;
    struct err err;

    (void)state;
    while (json_array_size(objects) < 20000)
        json_array_append(objects, json_array_get(objects, 0));
    assert_true(action_of(value, &action, &err));
    json_array_append(objects, json_array_get(objects, 0));
    assert_false(action_of(value, &action, &err));
    assert_int_equal(err.code, ERR_TOO_LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(git_rules_judge_each_ref),
        cmocka_unit_test(git_denies_leave_discovery_open),
        cmocka_unit_test(no_spelling_escapes_a_deny),
        cmocka_unit_test(files_of_a_forge_are_judged_as_it_reads_them),
        cmocka_unit_test(path_chars_open_only_what_they_list),
        cmocka_unit_test(no_opened_spelling_escapes_a_deny_or_a_claim),
        cmocka_unit_test(options_and_acls_widen_an_allow_and_narrow_a_deny),
        cmocka_unit_test(http_rules_never_open_other_protocols),
        cmocka_unit_test(http_rules_read_methods_queries_and_upgrades),
        cmocka_unit_test(graphql_rules_judge_each_field),
        cmocka_unit_test(graphql_words_find_their_endpoint),
        cmocka_unit_test(aws_rules_judge_each_object),
        cmocka_unit_test(grants_combine_in_order),
        cmocka_unit_test(a_push_asks_once_and_only_for_its_refs),
        cmocka_unit_test(no_spelling_escapes_an_approval),
        cmocka_unit_test(refusals_name_the_nearest_rule),
        cmocka_unit_test(followed_urls_need_a_host_and_no_deny),
        cmocka_unit_test(malformed_actions_are_errors),
        cmocka_unit_test(records_hold_no_query_value),
        cmocka_unit_test(a_recorded_action_reads_back_to_the_same_bytes),
        cmocka_unit_test(a_field_that_the_type_does_not_use_is_refused),
        cmocka_unit_test(a_secret_follows_its_service_to_a_buckets_host),
        cmocka_unit_test(too_many_objects_are_refused),
    };

    return cmocka_run_group_tests(tests, start_base, NULL);
}
