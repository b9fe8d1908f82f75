/* The benchmark's client, for chit and its peers alike.
 *
 * Usage: load -c CONNECTIONS -t SECONDS [-n REQUESTS] [-u SOCKET] [-H HEADER] [-d BODY] URL
 *
 * Each connection sends its next request as soon as it has a reply; its first is not measured.
 * The proxy and the roots come from https_proxy and CURL_CA_BUNDLE. Prints one JSON object. */
#include <curl/curl.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CONNECTIONS_MAX = 256, REQUESTS_MAX = 1 << 24, TIMEOUT_S = 120 };

struct options {
    long connections, requests;
    double seconds;
    const char *url, *socket, *body;
    struct curl_slist *headers;
};

struct connection {
    CURL *easy;
    double sent_at;
};

struct tally {
    float *latencies;
    long done, refused, last_refusal;
    uint64_t bytes;
};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct options parse_options(int argc, char **argv)
{
    struct options options = {.connections = 1, .requests = REQUESTS_MAX, .seconds = 1};

    for (int flag; (flag = getopt(argc, argv, "c:t:n:u:H:d:")) != -1;) {
        if (flag == 'c')
            options.connections = strtol(optarg, NULL, 10);
        else if (flag == 't')
            options.seconds = strtod(optarg, NULL);
        else if (flag == 'n')
            options.requests = strtol(optarg, NULL, 10);
        else if (flag == 'u')
            options.socket = optarg;
        else if (flag == 'd')
            options.body = optarg;
        else if (flag != 'H' || !(options.headers = curl_slist_append(options.headers, optarg)))
            exit(2);
    }
    if (optind != argc - 1 || options.connections < 1 || options.connections > CONNECTIONS_MAX ||
        options.requests < options.connections || options.requests > REQUESTS_MAX)
        errx(2, "see the top of tests/bench/load.c for the usage");
    options.url = argv[optind];
    return options;
}

static size_t count_bytes(char *data, size_t size, size_t count, void *tally)
{
    (void)data;
    ((struct tally *)tally)->bytes += size * count;
    return size * count;
}

static void set_up(struct connection *connection, const struct options *options,
                   struct tally *tally)
{
    CURL *easy = connection->easy = curl_easy_init();

    if (!easy)
        errx(1, "out of memory");
    curl_easy_setopt(easy, CURLOPT_URL, options->url);
    curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, options->socket);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, options->headers);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_CAINFO, getenv("CURL_CA_BUNDLE"));
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT, (long)TIMEOUT_S);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, count_bytes);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, tally);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, connection);
    if (options->body)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, options->body);
}

static void send_request(CURLM *multi, struct connection *connection)
{
    connection->sent_at = now();
    if (curl_multi_add_handle(multi, connection->easy) != CURLM_OK)
        errx(1, "cannot start a request");
}

static struct connection *finish_request(CURLM *multi, const CURLMsg *message, struct tally *tally)
{
    struct connection *connection;
    long status;

    if (message->data.result != CURLE_OK)
        errx(1, "%s", curl_easy_strerror(message->data.result));
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &connection);
    curl_easy_getinfo(connection->easy, CURLINFO_RESPONSE_CODE, &status);
    curl_multi_remove_handle(multi, connection->easy);
    tally->latencies[tally->done++] = (float)(now() - connection->sent_at);
    if (status / 100 != 2) {
        tally->refused++;
        tally->last_refusal = status;
    }
    return connection;
}

/* Returns the seconds that it took. */
static double drive(CURLM *multi, struct connection *connections, const struct options *options,
                    struct tally *tally)
{
    double started = now();
    long sent = 0;

    *tally = (struct tally){.latencies = tally->latencies};
    while (sent < options->connections)
        send_request(multi, &connections[sent++]);
    while (tally->done < sent) {
        long before = tally->done;
        int count;

        if (curl_multi_perform(multi, &count) != CURLM_OK)
            errx(1, "libcurl failed");
        for (CURLMsg *message; (message = curl_multi_info_read(multi, &count));) {
            struct connection *connection = finish_request(multi, message, tally);

            if (sent < options->requests && now() - started < options->seconds) {
                send_request(multi, connection);
                sent++;
            }
        }
        if (tally->done == before)
            curl_multi_poll(multi, NULL, 0, 1000, NULL);
    }
    return now() - started;
}

static int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

int main(int argc, char **argv)
{
    static struct connection connections[CONNECTIONS_MAX];
    static float latencies[REQUESTS_MAX];
    struct options options = parse_options(argc, argv), warm_up = options;
    struct tally tally = {.latencies = latencies};
    CURLM *multi = curl_multi_init();

    /* By default the cache shrinks whenever few requests are under way. */
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)CONNECTIONS_MAX);
    for (long i = 0; i < options.connections; i++)
        set_up(&connections[i], &options, &tally);
    warm_up.requests = options.connections;
    drive(multi, connections, &warm_up, &tally);
    double seconds = drive(multi, connections, &options, &tally);
    qsort(latencies, tally.done, sizeof *latencies, by_value);
    printf("{\"requests\":%ld,\"seconds\":%f,\"p50\":%.7f,\"p99\":%.7f,\"bytes\":%ju,"
           "\"refused\":%ld,\"last_refusal\":%ld}\n",
           tally.done, seconds, latencies[tally.done / 2], latencies[tally.done * 99 / 100],
           (uintmax_t)tally.bytes, tally.refused, tally.last_refusal);
    return 0;
}
