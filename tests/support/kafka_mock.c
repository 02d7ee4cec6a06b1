/*
 * librdkafka's mock cluster as a program, for tests and the benchmark. It prints its brokers'
 * addresses, then takes commands on standard input and answers each with a line:
 *
 *   down, up      all brokers                  delay MS    each answer
 *   refuse CODE   the next produce requests    hide CODE   the next fetch requests
 *   accept        both again
 */
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BROKERS = 3, PRODUCE_API_KEY = 0, FETCH_API_KEY = 1, REFUSALS = 1000 };

static void obey(rd_kafka_mock_cluster_t *cluster, const char *command, int number)
{
    for (int broker = 1; broker <= BROKERS; broker++)
        if (strcmp(command, "down") == 0)
            rd_kafka_mock_broker_set_down(cluster, broker);
        else if (strcmp(command, "up") == 0)
            rd_kafka_mock_broker_set_up(cluster, broker);
        else if (strcmp(command, "delay") == 0)
            rd_kafka_mock_broker_set_rtt(cluster, broker, number);

    if (strcmp(command, "accept") == 0) {
        rd_kafka_mock_clear_request_errors(cluster, PRODUCE_API_KEY);
        rd_kafka_mock_clear_request_errors(cluster, FETCH_API_KEY);
    }
    for (int i = 0; strcmp(command, "hide") == 0 && i < REFUSALS; i++)
        rd_kafka_mock_push_request_errors(cluster, FETCH_API_KEY, 1, number);
    for (int i = 0; strcmp(command, "refuse") == 0 && i < REFUSALS; i++)
        rd_kafka_mock_push_request_errors(cluster, PRODUCE_API_KEY, 1, number);
}

int main(void)
{
    char line[256];
    rd_kafka_t *handle = rd_kafka_new(RD_KAFKA_PRODUCER, NULL, line, sizeof line);
    rd_kafka_mock_cluster_t *cluster = rd_kafka_mock_cluster_new(handle, BROKERS);
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    puts(rd_kafka_mock_cluster_bootstraps(cluster));

    while (fgets(line, sizeof line, stdin)) {
        size_t command_len = strcspn(line, " \n");
        int number = (int)strtol(line + command_len, NULL, 10);
        line[command_len] = '\0';
        obey(cluster, line, number);
        puts("done");
    }
    return EXIT_SUCCESS;
}
